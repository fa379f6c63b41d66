#include <bit>
#include <cmath>
#include <numbers>

#include "base/text.hpp"
#include "relight/random.hpp"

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

}  // namespace relight
