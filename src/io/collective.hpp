#pragma once

#include "base/file.hpp"
#include "comm/group.hpp"
#include "io/transfer.hpp"
#include "relight/checkpoint.hpp"

namespace relight::detail {

/// Moves each region by its route, with parallel HDF5. Does not sync. Collective;
/// failures are thrown on every rank, and a hang ends the process.
void move_collectively(Group& group, const File& file, const IoTuning& tuning, Transfer& transfer);

/// Throws UsageError for a hint that MPI would refuse.
void check_hints(const IoTuning& tuning);

}  // namespace relight::detail
