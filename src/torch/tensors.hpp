#pragma once

#include <vector>

#include "relight/torch/adapters.hpp"

namespace relight::detail {

at::Tensor zeros_like_stored(const StoredTensor& stored, c10::Device device);

/// The place below `entry` for what goes with `parameter`. Throws UsageError if it is not tracked.
Entry place_beside(const Entry& entry, const at::Tensor& parameter);

/// Without empty ones, which have no state, and without repeats, as tied weights give them.
std::vector<at::Tensor> distinct_parameters(const std::vector<at::Tensor>& parameters);

}  // namespace relight::detail
