#pragma once

#include <string>
#include <string_view>

#include "relight/tensor.hpp"

namespace relight::detail {

/// float16, bfloat16, float32 or float64. Narrower floats come with scales, and stay as they are.
bool is_convertible(DType dtype);

/// As PyTorch converts: through float32, and to the nearest, with ties to even. Sets `overflows`
/// if a finite element becomes infinite.
std::string convert_floats(std::string_view elements, DType from, DType to, bool& overflows);

/// The same for tensors of one shape. Returns whether an element overflows.
bool convert_tensor(const TensorView& from, const TensorView& to);

}  // namespace relight::detail
