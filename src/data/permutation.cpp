#include "data/permutation.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <random>

#include "base/hash.hpp"

namespace relight::detail {
namespace {

/// What `torch.randperm(size)` gives with a CPU generator seeded by `seed`.
std::vector<std::uint32_t> torch_permutation(std::uint64_t size, std::uint32_t seed) {
  std::mt19937 engine(seed);
  std::vector<std::uint32_t> table(size);
  std::iota(table.begin(), table.end(), 0U);
  if (size < std::numeric_limits<std::uint32_t>::max() / 20) {
    for (std::uint64_t i = 0; i + 1 < size; ++i) {
      std::swap(table[i], table[i + (engine() % (size - i))]);
    }
    return table;
  }
  // From this size on, torch draws 64 bits and shuffles from the inside out.
  for (std::uint64_t i = 0; i < size; ++i) {
    const std::uint64_t high = engine();
    std::swap(table[i], table[((high << 32) | engine()) % (i + 1)]);
  }
  return table;
}

/// A Feistel network: a keyed bijection on numbers of twice `half_bits` bits.
std::uint64_t encipher(std::uint64_t number, std::uint64_t key, unsigned half_bits) {
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  std::uint64_t left = number >> half_bits;
  std::uint64_t right = number & mask;
  for (std::uint64_t round = 0; round < 8; ++round) {
    left = std::exchange(right, left ^ (mix(key + round, right) & mask));
  }
  return (left << half_bits) | right;
}

}  // namespace

Permutation::Permutation(Order order, std::uint64_t size, std::uint64_t seed, std::uint64_t epoch)
    : order_(order), size_(size), key_(mix(seed, epoch)) {
  if (order == Order::torch) {
    table_ = torch_permutation(size, static_cast<std::uint32_t>(seed + epoch));
  }
}

std::uint64_t Permutation::at(std::uint64_t position) const {
  if (order_ == Order::sequential) return position;
  if (order_ == Order::torch) return table_[position];
  // Very narrow networks mix badly.
  const unsigned half_bits = std::max(4U, (static_cast<unsigned>(std::bit_width(size_)) + 1) / 2);
  // Following the cycle until it is back in range keeps it a bijection on the smaller set.
  std::uint64_t index = encipher(position, key_, half_bits);
  while (index >= size_) index = encipher(index, key_, half_bits);
  return index;
}

}  // namespace relight::detail
