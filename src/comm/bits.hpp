#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "comm/group.hpp"

namespace relight::detail {

/// A set of the numbers below a bound, at a bit for each.
class Bits {
 public:
  explicit Bits(std::size_t bound = 0) : words_((bound + 63) / 64) {}

  void insert(std::size_t number) { words_[number / 64] |= std::uint64_t{1} << (number % 64); }
  [[nodiscard]] bool contains(std::size_t number) const {
    return ((words_[number / 64] >> (number % 64)) & 1) != 0;
  }

  /// Adds the other ranks' numbers. Collective, with the same bound on all.
  void unite(Group& group) { group.all_reduce(words_, Group::Reduction::bit_or); }

  /// In ascending order.
  [[nodiscard]] std::vector<std::uint32_t> numbers() const {
    std::vector<std::uint32_t> all;
    for (std::uint32_t first = 0; std::uint64_t word : words_) {
      for (; word != 0; word &= word - 1)
        all.push_back(first + static_cast<std::uint32_t>(std::countr_zero(word)));
      first += 64;
    }
    return all;
  }

 private:
  std::vector<std::uint64_t> words_;
};

}  // namespace relight::detail
