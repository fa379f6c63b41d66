#pragma once

#include <string>
#include <vector>

#include "checkpoint/replicas.hpp"

namespace relight::detail {

/// What a rank saves of its own: its per-rank entries, and its copies of those that differ.
struct OwnRow {
  struct Placed {
    std::uint64_t offset;
    TensorView tensor;
    bool is_reserved;
  };

  OwnRow() = default;
  OwnRow(const Snapshot& snapshot, const NameSet& differing);

  std::string document;
  /// Back to back, and none of them empty.
  std::vector<Placed> tensors;
  std::uint64_t tensor_bytes = 0;
};

}  // namespace relight::detail
