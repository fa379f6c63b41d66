#include "state/dtype.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "base/text.hpp"
#include "relight/error.hpp"

namespace relight {
namespace {

/// A number is not finite if its bits under `Mask` are `Pattern`. It is infinite if the type has
/// infinities, and no bit but those and the sign is set. No early exit, so both loops vectorize.
template <class Word, Word Mask, bool HasInfinity = true, Word Pattern = Mask>
std::uint64_t scan(std::string_view bytes) {
  const auto find = [&](auto test) {
    Word found = 0;
    for (std::size_t i = 0; i < bytes.size() / sizeof(Word); ++i) {
      Word word = 0;
      std::memcpy(&word, bytes.data() + (i * sizeof(Word)), sizeof(Word));
      found |= static_cast<Word>(test(word));
    }
    return found;
  };
  if (find([](Word word) { return (word & Mask) == Pattern; }) == 0) return 0;
  if (!HasInfinity) return detail::special::nan;
  return find([](Word word) {
    const Word size = word & (std::numeric_limits<Word>::max() >> 1);
    return (size > Mask ? detail::special::nan : 0) |
           (size == Mask ? detail::special::infinity : 0);
  });
}

constexpr auto scan_float16 = scan<std::uint16_t, 0x7c00>;
constexpr auto scan_bfloat16 = scan<std::uint16_t, 0x7f80>;
constexpr auto scan_float32 = scan<std::uint32_t, 0x7f800000>;
constexpr auto scan_float64 = scan<std::uint64_t, 0x7ff0000000000000>;
constexpr auto scan_fnuz = scan<std::uint8_t, 0xff, false, 0x80>;
constexpr auto scan_fnu = scan<std::uint8_t, 0xff, false>;

struct Traits {
  DType dtype;
  std::string_view name;
  std::size_t bytes;
  std::uint64_t (*special_values)(std::string_view) = nullptr;
};

constexpr std::array table = {
    Traits{DType::boolean, "bool", 1},
    Traits{DType::uint8, "uint8", 1},
    Traits{DType::uint16, "uint16", 2},
    Traits{DType::uint32, "uint32", 4},
    Traits{DType::uint64, "uint64", 8},
    Traits{DType::int8, "int8", 1},
    Traits{DType::int16, "int16", 2},
    Traits{DType::int32, "int32", 4},
    Traits{DType::int64, "int64", 8},
    Traits{DType::float16, "float16", 2, scan_float16},
    Traits{DType::bfloat16, "bfloat16", 2, scan_bfloat16},
    Traits{DType::float32, "float32", 4, scan_float32},
    Traits{DType::float64, "float64", 8, scan_float64},
    Traits{DType::complex32, "complex32", 4, scan_float16},
    Traits{DType::bcomplex32, "bcomplex32", 4, scan_bfloat16},
    Traits{DType::complex64, "complex64", 8, scan_float32},
    Traits{DType::complex128, "complex128", 16, scan_float64},
    Traits{DType::float8_e5m2, "float8_e5m2", 1, scan<std::uint8_t, 0x7c>},
    Traits{DType::float8_e4m3fn, "float8_e4m3fn", 1, scan<std::uint8_t, 0x7f, false>},
    Traits{DType::float8_e5m2fnuz, "float8_e5m2fnuz", 1, scan_fnuz},
    Traits{DType::float8_e4m3fnuz, "float8_e4m3fnuz", 1, scan_fnuz},
    Traits{DType::float8_e8m0fnu, "float8_e8m0fnu", 1, scan_fnu},
    Traits{DType::float4_e2m1fn_x2, "float4_e2m1fn_x2", 1},
    Traits{DType::float8_e5m3fnu, "float8_e5m3fnu", 1, scan_fnu},
};

static_assert(std::ranges::all_of(table, [](const Traits& traits) {
  return &traits == &table.at(static_cast<std::size_t>(traits.dtype));
}));

const Traits& traits_of(DType dtype) {
  if (static_cast<std::size_t>(dtype) < table.size()) return table[static_cast<std::size_t>(dtype)];
  throw UsageError(detail::cat("unknown element type ", static_cast<int>(dtype)));
}

}  // namespace

std::size_t element_bytes(DType dtype) { return traits_of(dtype).bytes; }
std::string_view name_of(DType dtype) { return traits_of(dtype).name; }

std::optional<DType> detail::dtype_named(std::string_view name) {
  for (const Traits& traits : table) {
    if (traits.name == name) return traits.dtype;
  }
  return std::nullopt;
}

bool detail::all_finite(DType dtype, std::string_view elements) {
  return special_values(dtype, elements) == 0;
}

std::uint64_t detail::special_values(DType dtype, std::string_view elements) {
  const auto find = traits_of(dtype).special_values;
  return find != nullptr ? find(elements) : 0;
}

}  // namespace relight
