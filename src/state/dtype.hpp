#pragma once

#include <compare>
#include <optional>
#include <string_view>

#include "relight/tensor.hpp"

namespace relight::detail {

std::optional<DType> dtype_named(std::string_view name);

/// False if any of the whole `elements` is NaN or infinite.
bool all_finite(DType dtype, std::string_view elements);

namespace special {
inline constexpr std::uint64_t nan = 1;
inline constexpr std::uint64_t infinity = 2;
}  // namespace special

/// Which of those the whole `elements` have, as bits.
std::uint64_t special_values(DType dtype, std::string_view elements);

/// How many tensors of a checkpoint have each. Counting tells a mask that always holds infinities
/// from weights that have turned infinite. Less is better.
struct NonFinite {
  std::int64_t nan = 0;
  std::int64_t infinite = 0;

  [[nodiscard]] bool any() const { return nan > 0 || infinite > 0; }
  auto operator<=>(const NonFinite&) const = default;
};

}  // namespace relight::detail
