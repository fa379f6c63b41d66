#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <string_view>

#include "base/text.hpp"

// Seeds and sample orders are derived with these, so their results must never change.
namespace relight::detail {

/// SplitMix64's step: a bijection in which every input bit reaches every output bit.
constexpr std::uint64_t scramble(std::uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// For one `seed`, different values of `part` never collide.
constexpr std::uint64_t mix(std::uint64_t seed, std::uint64_t part) {
  return scramble(scramble(seed) ^ part);
}

constexpr std::uint64_t mix(std::uint64_t seed, std::string_view text) {
  for (const char byte : text) seed = scramble(seed ^ static_cast<unsigned char>(byte));
  return mix(seed, text.size());
}

/// From the system, so that no tracked generator moves.
inline std::uint64_t unique_number() {
  std::random_device device;
  return (std::uint64_t{device()} << 32) | device();
}

/// Sixteen hexadecimal digits.
inline std::string to_token(std::uint64_t number) {
  return to_hex({reinterpret_cast<const char*>(&number), sizeof number});
}

inline std::string unique_token() { return to_token(unique_number()); }

}  // namespace relight::detail
