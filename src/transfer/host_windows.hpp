#pragma once

#include "transfer/aggregation.hpp"

namespace relight::detail {

/// Reads the aggregated regions for ranks that share a host. They take their bytes
/// straight from each other's windows, which spares three copies. Collective. Returns false,
/// having done nothing, where that is impossible or does not pay.
bool read_through_host_memory(Group& group, const WindowPlan& plan, const MoveWindows& read,
                              Transfer& transfer);

}  // namespace relight::detail
