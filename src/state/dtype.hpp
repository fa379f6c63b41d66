#pragma once

#include <optional>
#include <string_view>

#include "relight/tensor.hpp"

namespace relight::detail {

std::optional<DType> dtype_named(std::string_view name);

/// False if any of the whole `elements` is NaN or infinite.
bool all_finite(DType dtype, std::string_view elements);

}  // namespace relight::detail
