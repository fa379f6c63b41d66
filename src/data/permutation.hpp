#pragma once

#include <cstdint>
#include <vector>

#include "relight/sampler.hpp"

namespace relight::detail {

/// One epoch's order of the samples. A checkpoint stores only a position in it, so for given
/// arguments it must never change.
class Permutation {
 public:
  Permutation(Order order, std::uint64_t size, std::uint64_t seed, std::uint64_t epoch);

  [[nodiscard]] std::uint64_t at(std::uint64_t position) const;

 private:
  Order order_;
  std::uint64_t size_;
  std::uint64_t key_;
  std::vector<std::uint32_t> table_;
};

}  // namespace relight::detail
