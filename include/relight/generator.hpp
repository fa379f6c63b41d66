#pragma once

#include <cstdint>

#include "relight/value.hpp"

namespace relight {

/// A source of random numbers. Derive from it to track one of your own: it is then stored per
/// rank, gets a fresh stream on new ranks, and is put back by a RandomScope.
class Generator {
 public:
  virtual ~Generator() = default;

  [[nodiscard]] virtual Value state() const = 0;
  /// Throws if `set_state` could not take `state`. Changes nothing.
  virtual void check_state(const Value& state) const = 0;
  virtual void set_state(const Value& state) = 0;
  /// Starts a new stream that depends on all 64 bits of `seed`, and on nothing else.
  virtual void reseed(std::uint64_t seed) = 0;
};

}  // namespace relight
