#pragma once

#include <cstdint>

#include "relight/value.hpp"

namespace relight {

/// A Generator is a source of random numbers. Derive from it to track one of your own. It is then
/// stored per rank, gets a fresh stream on new ranks, and is put back by a RandomScope. Relight
/// calls it only on the thread that called Relight.
class Generator {
 public:
  virtual ~Generator() = default;

  /// Returns all that later draws depend on, and draws nothing.
  [[nodiscard]] virtual Value state() const = 0;
  /// Throws if `set_state` could not take `state`. It changes nothing.
  virtual void check_state(const Value& state) const = 0;
  /// Takes a state that `check_state` has accepted, and must not fail then.
  virtual void set_state(const Value& state) = 0;
  /// Starts a new stream that depends on all 64 bits of `seed`, and on nothing else.
  virtual void reseed(std::uint64_t seed) = 0;
};

}  // namespace relight
