#pragma once

#include "relight/entry.hpp"

namespace relight::detail {

/// LibTorch's settings on which the bits of a step depend.
Value::Map conditions_of_torch(const Entry& entry);

}  // namespace relight::detail
