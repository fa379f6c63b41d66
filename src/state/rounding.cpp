#include "state/rounding.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

using Half = _Float16;

struct Brain {
  explicit Brain(float number) {
    const auto wide = std::bit_cast<std::uint32_t>(number);
    const std::uint32_t to_even = 0x7fff + ((wide >> 16) & 1);
    bits = std::isnan(number) ? 0x7fc0 : static_cast<std::uint16_t>((wide + to_even) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  std::uint16_t bits;
};

bool is_finite(double number) { return std::isfinite(number); }
bool is_finite(Brain number) { return std::isfinite(static_cast<float>(number)); }

/// Rounds to an odd last bit, which keeps a second rounding to 16 bits from seeing a false tie.
float round_to_odd(double number) {
  const auto nearest = static_cast<float>(number);
  if (nearest == number || !std::isfinite(nearest)) return nearest;
  const auto bits = std::bit_cast<std::uint32_t>(nearest);
  return std::bit_cast<float>((std::abs(nearest) > std::abs(number) ? bits - 1 : bits) | 1);
}

template <class To, class From>
To round_once(From number) {
  if constexpr (sizeof(From) == 8 && sizeof(To) == 2) {
    return static_cast<To>(round_to_odd(number));
  } else {
    return static_cast<To>(static_cast<float>(number));
  }
}

/// Calls `visit` with a zero of the type.
template <class Visit>
void with_type(DType dtype, Visit visit) {
  if (dtype == DType::float16) visit(Half{});
  if (dtype == DType::bfloat16) visit(Brain(0));
  if (dtype == DType::float32) visit(0.0F);
  if (dtype == DType::float64) visit(0.0);
}

}  // namespace

bool is_convertible(DType dtype) {
  bool found = false;
  with_type(dtype, [&](auto /*zero*/) { found = true; });
  return found;
}

std::string convert_floats(std::string_view elements, DType from, DType to, bool& overflows) {
  const std::size_t count = elements.size() / element_bytes(from);
  std::string converted(count * element_bytes(to), '\0');
  with_type(from, [&](auto given) {
    with_type(to, [&](auto result) {
      for (std::size_t i = 0; i < count; ++i) {
        std::memcpy(&given, &elements[i * sizeof given], sizeof given);
        result = round_once<decltype(result)>(given);
        overflows = overflows || (!is_finite(result) && is_finite(given));
        std::memcpy(&converted[i * sizeof result], &result, sizeof result);
      }
    });
  });
  return converted;
}

bool convert_tensor(const TensorView& from, const TensorView& to) {
  const TensorBytes source(from);
  const TensorBytes target(to);
  const auto bytes_of = [](Range elements, DType dtype) {
    return Range{elements.begin * element_bytes(dtype), elements.end * element_bytes(dtype)};
  };
  Buffer staging;
  bool overflows = false;
  for_each_block({0, source.size() / element_bytes(from.dtype)}, 1 << 18, [&](Range elements) {
    const std::string_view given = source.read(bytes_of(elements, from.dtype), staging);
    target.copy_in(bytes_of(elements, to.dtype),
                   convert_floats(given, from.dtype, to.dtype, overflows).data());
  });
  return overflows;
}

}  // namespace relight::detail
