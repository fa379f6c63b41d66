#include "relight/std_random.hpp"

#include <iterator>

#include "base/hash.hpp"
#include "base/text.hpp"

namespace relight::detail {
namespace {

#ifdef _LIBCPP_VERSION
constexpr std::string_view standard_library = "libc++";
#else
constexpr std::string_view standard_library = "libstdc++";
#endif

/// Words are stored as 32-bit parts, low part first, which is also how seed sequences give them.
std::size_t parts_per_word(const TwisterShape& shape) { return (shape.word_bits + 31) / 32; }

std::vector<std::uint32_t> split(const TwisterShape& shape,
                                 const std::vector<std::uint64_t>& words) {
  std::vector<std::uint32_t> parts;
  for (const std::uint64_t word : words) {
    parts.push_back(static_cast<std::uint32_t>(word));
    if (parts_per_word(shape) == 2) parts.push_back(static_cast<std::uint32_t>(word >> 32));
  }
  return parts;
}

std::vector<std::uint64_t> join(const TwisterShape& shape,
                                const std::vector<std::uint32_t>& parts) {
  std::vector<std::uint64_t> words(shape.state_words);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    words[i / parts_per_word(shape)] |= std::uint64_t{parts[i]} << (i % parts_per_word(shape) * 32);
  }
  return words;
}

/// The block of words from which the engine would compute `block`. The recurrence is
/// x[k+n] = x[k+m] ^ twist(high bits of x[k], low bits of x[k+1]), and the twist is invertible.
std::vector<std::uint64_t> previous_block(const TwisterShape& shape,
                                          const std::vector<std::uint64_t>& block) {
  const std::size_t n = shape.state_words;
  const std::uint64_t low_bits = (std::uint64_t{1} << shape.mask_bits) - 1;
  std::vector<std::uint64_t> x(n);
  x.insert(x.end(), block.begin(), block.end());
  for (std::size_t k = n; k-- > 0;) {
    const std::uint64_t twisted = x[k + n] ^ x[k + shape.shift_words];
    const bool was_odd = (twisted >> (shape.word_bits - 1)) != 0;
    const std::uint64_t joined = was_odd ? ((twisted ^ shape.xor_mask) << 1) | 1 : twisted << 1;
    x[k] = joined & ~low_bits;
    if (k + 1 < n) x[k + 1] |= joined & low_bits;
  }
  x.resize(n);
  return x;
}

}  // namespace

std::uint32_t seed_word(std::uint64_t seed, std::uint64_t index) {
  return static_cast<std::uint32_t>(mix(seed, index));
}

Value twister_state(const TwisterShape& shape, const std::string& text) {
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  std::vector<std::uint64_t> words{std::istream_iterator<std::uint64_t>(in), {}};
  // libstdc++ appends its position in the block. The standard's form is a used-up block.
  const std::uint64_t position = words.size() > shape.state_words ? words.back() : words.size();
  words.resize(shape.state_words);
  return Value::Map{{"word_bits", shape.word_bits},
                    {"words", Value::of(split(shape, words))},
                    {"position", position}};
}

TwisterRestart twister_restart(const TwisterShape& shape, const Value& state) {
  auto parts = state.at("words").as<std::vector<std::uint32_t>>();
  const auto position = state.at("position").as<std::uint64_t>();
  if (state.at("word_bits") != Value(shape.word_bits) ||
      parts.size() != shape.state_words * parts_per_word(shape) || position > shape.state_words) {
    throw IncompatibleError("the saved state is that of another kind of Mersenne Twister");
  }
  // Seeding is the only portable way in, and it leaves the engine at the end of a block.
  if (position == shape.state_words) return {{std::move(parts)}};
  return {{split(shape, previous_block(shape, join(shape, parts)))}, position};
}

Value text_state(const std::type_info& type, std::string text) {
  return Value::Map{
      {"library", standard_library}, {"type", type.name()}, {"text", std::move(text)}};
}

const std::string& text_of_state(const std::type_info& type, const Value& state) {
  const std::string& library = state.at("library").string();
  if (library != standard_library) {
    throw IncompatibleError(cat("saved by ", quote(library), ", whose text form ", standard_library,
                                " may misread; Mersenne Twisters are portable"));
  }
  if (state.at("type").string() != type.name()) {
    throw IncompatibleError("the saved state is that of another type of engine or distribution");
  }
  return state.at("text").string();
}

}  // namespace relight::detail
