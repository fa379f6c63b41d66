#pragma once

#include "comm/group.hpp"
#include "store/file.hpp"
#include "transfer/transfer.hpp"

namespace relight::detail {

/// Fills the pieces that several ranks want. Each holder reads its share, and they pass the bytes
/// on in a logarithmic number of steps. Collective.
void read_and_relay(Group& group, std::optional<int> threads, const File& file, Transfer& transfer);

}  // namespace relight::detail
