#include <bit>
#include <cmath>

#include "relight/random.hpp"

namespace relight {
namespace {

__extension__ using Wide = unsigned __int128;
using Halves = std::array<std::uint64_t, 2>;

Wide join(const Halves& halves) { return (Wide{halves[0]} << 64) | halves[1]; }

Halves split(Wide number) {
  return {static_cast<std::uint64_t>(number >> 64), static_cast<std::uint64_t>(number)};
}

Wide advance(Wide state, Wide increment) {
  return (state * join({0x2360ed051fc65da4, 0x4385df649fccf645})) + increment;
}

/// A multiplicative hash whose factor moves on with every call.
class RollingHash {
 public:
  RollingHash(std::uint32_t factor, std::uint32_t growth) : factor_(factor), growth_(growth) {}

  std::uint32_t operator()(std::uint32_t word) {
    word ^= factor_;
    factor_ *= growth_;
    word *= factor_;
    return word ^ (word >> 16);
  }

 private:
  std::uint32_t factor_;
  std::uint32_t growth_;
};

/// What `SeedSequence(seed).generate_state(4, uint64)` gives.
std::array<std::uint64_t, 4> seed_sequence(std::uint64_t seed) {
  RollingHash absorb(0x43b0d7e5, 0x931e8875);
  std::array pool = {absorb(static_cast<std::uint32_t>(seed)),
                     absorb(static_cast<std::uint32_t>(seed >> 32)), absorb(0), absorb(0)};
  for (const std::uint32_t& source : pool) {
    for (std::uint32_t& target : pool) {
      if (&source == &target) continue;
      target = (0xca01f9ddU * target) - (0x4973f715U * absorb(source));
      target ^= target >> 16;
    }
  }
  RollingHash emit(0x8b51f9dd, 0x58f38ded);
  std::array<std::uint64_t, 4> words{};
  for (std::size_t i = 0; i < 8; ++i) {
    words[i / 2] |= std::uint64_t{emit(pool[i % pool.size()])} << (i % 2 * 32);
  }
  return words;
}

/// Most significant byte first.
Value to_bytes(const Halves& halves) {
  Value::Bytes bytes;
  for (int shift = 120; shift >= 0; shift -= 8) {
    bytes.push_back(static_cast<std::uint8_t>(join(halves) >> shift));
  }
  return bytes;
}

Halves from_bytes(const Value& value) {
  if (value.bytes().size() != sizeof(Wide)) detail::throw_not_a("16 bytes", value);
  Wide number = 0;
  for (const std::uint8_t byte : value.bytes()) number = (number << 8) | byte;
  return split(number);
}

}  // namespace

void NumpyRandomState::seed(std::uint32_t number) {
  engine_.seed(number);
  spare_gaussian_.reset();
}

double NumpyRandomState::normal(double mean, double deviation) {
  if (const auto spare = std::exchange(spare_gaussian_, std::nullopt)) {
    return mean + (deviation * *spare);
  }
  while (true) {  // Marsaglia's polar method
    const double x = (2 * random()) - 1;
    const double y = (2 * random()) - 1;
    const double square = (x * x) + (y * y);
    if (square >= 1 || square == 0) continue;
    const double scale = std::sqrt(-2 * std::log(square) / square);
    spare_gaussian_ = scale * x;
    return mean + (deviation * (scale * y));
  }
}

std::uint64_t NumpyPcg64::random_raw() {
  state_ = split(advance(join(state_), join(increment_)));
  return std::rotr(state_[0] ^ state_[1], static_cast<int>(state_[0] >> 58));
}

double NumpyPcg64::random() { return static_cast<double>(random_raw() >> 11) * 0x1p-53; }

double NumpyPcg64::uniform(double low, double high) { return low + ((high - low) * random()); }

Value NumpyPcg64::state() const {
  return Value::Map{{"state", to_bytes(state_)}, {"inc", to_bytes(increment_)}};
}

void NumpyPcg64::check_state(const Value& state) const { NumpyPcg64().set_state(state); }

void NumpyPcg64::set_state(const Value& state) {
  const Halves increment = from_bytes(state.at("inc"));
  state_ = from_bytes(state.at("state"));
  increment_ = increment;
}

void NumpyPcg64::reseed(std::uint64_t seed) {
  const std::array<std::uint64_t, 4> words = seed_sequence(seed);
  const Wide increment = (join({words[2], words[3]}) << 1) | 1;
  increment_ = split(increment);
  state_ = split(advance(increment + join({words[0], words[1]}), increment));
}

}  // namespace relight
