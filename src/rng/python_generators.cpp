#include <bit>
#include <cmath>
#include <numbers>

#include "base/text.hpp"
#include "relight/random.hpp"

namespace relight::detail {

double TwisterGenerator::random() {
  const std::uint64_t high = engine_() >> 5;
  const std::uint64_t low = engine_() >> 6;
  return static_cast<double>((high << 26) | low) * 0x1p-53;
}

double TwisterGenerator::uniform(double low, double high) {
  return low + ((high - low) * random());
}

Value TwisterGenerator::state() const {
  Value state = std_state(engine_);
  state.map()["spare_gaussian"] = Value::of(spare_gaussian_);
  return state;
}

void TwisterGenerator::check_state(const Value& state) const {
  TwisterGenerator().set_state(state);
}

void TwisterGenerator::set_state(const Value& state) {
  const auto spare = state.at("spare_gaussian").as<std::optional<double>>();
  engine_ = with_std_state(engine_, state);
  spare_gaussian_ = spare;
}

void TwisterGenerator::reseed(std::uint64_t seed) {
  StdGenerator(engine_).reseed(seed);
  spare_gaussian_.reset();
}

}  // namespace relight::detail

namespace relight {
namespace {

/// The state that MT19937's `init_by_array` defines for `key`.
std::vector<std::uint32_t> twister_words(std::span<const std::uint32_t> key) {
  constexpr std::uint32_t count = std::mt19937::state_size;
  std::vector<std::uint32_t> words(count, 19650218);
  const auto folded = [&](std::uint32_t i) { return words[i - 1] ^ (words[i - 1] >> 30); };
  for (std::uint32_t i = 1; i < count; ++i) words[i] = (folded(i) * 1812433253U) + i;

  std::uint32_t at = 1;
  const auto stir = [&](std::uint32_t factor, std::uint32_t addend) {
    words[at] = (words[at] ^ (folded(at) * factor)) + addend;
    if (++at < count) return;
    words[0] = words.back();
    at = 1;
  };
  for (std::size_t k = 0; k < std::max<std::size_t>(count, key.size()); ++k) {
    stir(1664525, key[k % key.size()] + static_cast<std::uint32_t>(k % key.size()));
  }
  for (std::uint32_t k = 1; k < count; ++k) stir(1566083941, 0 - at);
  words[0] = 0x80000000;
  return words;
}

}  // namespace

void PythonRandom::seed(std::span<const std::uint32_t> words) {
  constexpr std::array<std::uint32_t, 1> zero{};
  while (!words.empty() && words.back() == 0) words = words.first(words.size() - 1);
  detail::FixedWords sequence{twister_words(words.empty() ? zero : words)};
  engine_.seed(sequence);
  spare_gaussian_.reset();
}

std::uint64_t PythonRandom::getrandbits(int bits) {
  if (bits < 0 || bits > 64) {
    throw UsageError(detail::cat("getrandbits gives 0 to 64 bits, not ", bits));
  }
  if (bits <= 32) return bits == 0 ? 0 : engine_() >> (32 - bits);
  const std::uint64_t low = engine_();
  return (getrandbits(bits - 32) << 32) | low;
}

std::vector<std::uint32_t> PythonRandom::getrandwords(std::size_t bits) {
  std::vector<std::uint32_t> words;
  for (std::size_t done = 0; done < bits; done += 32) {
    const auto count = static_cast<int>(std::min<std::size_t>(bits - done, 32));
    words.push_back(static_cast<std::uint32_t>(getrandbits(count)));
  }
  return words;
}

std::int64_t PythonRandom::randrange(std::int64_t start, std::int64_t stop, std::int64_t step) {
  if (step == 0 || (step > 0 ? start >= stop : start <= stop)) {
    throw UsageError(detail::cat("randrange(", start, ", ", stop, ", ", step, ") is empty"));
  }
  // Unsigned, since the width may not fit an int64.
  const auto from = static_cast<std::uint64_t>(start);
  const auto to = static_cast<std::uint64_t>(stop);
  const auto stride = static_cast<std::uint64_t>(step);
  const std::uint64_t count = 1 + (step > 0 ? (to - from - 1) / stride : (from - to - 1) / -stride);
  const auto bits = static_cast<int>(std::bit_width(count));
  std::uint64_t index = getrandbits(bits);
  while (index >= count) index = getrandbits(bits);
  return static_cast<std::int64_t>(from + (index * stride));
}

double PythonRandom::gauss(double mu, double sigma) {
  if (const auto spare = std::exchange(spare_gaussian_, std::nullopt)) return mu + (*spare * sigma);
  const double angle = random() * (2 * std::numbers::pi);
  const double radius = std::sqrt(-2 * std::log(1 - random()));
  spare_gaussian_ = std::sin(angle) * radius;
  return mu + (std::cos(angle) * radius * sigma);
}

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
