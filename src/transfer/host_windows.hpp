#pragma once

#include "comm/group.hpp"
#include "store/file.hpp"
#include "transfer/transfer.hpp"

namespace relight::detail {

/// Reads the aggregated regions for ranks that share a host and all have the file. They take their
/// bytes straight from each other's windows, which spares three copies. Collective. Returns false,
/// having done nothing, where that is impossible or does not pay.
bool read_through_host_memory(Group& group, std::optional<int> threads, const File& file,
                              Transfer& transfer);

}  // namespace relight::detail
