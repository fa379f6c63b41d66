#pragma once

#include "base/file.hpp"
#include "comm/group.hpp"
#include "io/transfer.hpp"

namespace relight::detail {

/// Moves each region by its route, with POSIX calls. The first `aggregators` ranks, and all that
/// have pieces to move in place, need `file`. Does not sync. Collective.
void move_with_posix(Group& group, std::size_t aggregators, const File* file, Transfer& transfer);

}  // namespace relight::detail
