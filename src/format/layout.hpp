#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "format/tables.hpp"

namespace relight::detail {

/// Bytes by dataset.
using Sizes = std::map<std::string, std::uint64_t>;

struct LayoutRequest {
  const Index& tensors;
  /// For each tensor, the one whose bytes it shares: itself, unless it is an alias.
  std::span<const std::uint32_t> originals;
  int world_size = 1;
  std::uint64_t alignment_bytes = 4096;
  /// What the JSON documents and the byte arrays need now.
  Sizes needs{};
  std::uint32_t format_version = plain_format_version;
};

/// An HDF5 file with no data in it: HDF5's own bytes, and where all else is to go. It serves
/// every save of the same tensors, until something outgrows its room.
struct Layout {
  struct Block {
    Extent extent;
    std::string bytes;
  };

  std::uint64_t file_bytes = 0;
  std::uint64_t alignment_bytes = 0;
  std::uint32_t format_version = plain_format_version;
  std::vector<Block> hdf5_metadata{};
  std::vector<std::uint64_t> tensor_offsets{};
  /// All other datasets, without checksums.
  std::map<std::string, Extent> datasets{};
  /// Of the datasets that have room to spare.
  Sizes room{};

  /// For a request with the same tensors and world size.
  [[nodiscard]] bool serves(const LayoutRequest& request) const;
};

/// Calls HDF5, and touches no disk.
Layout lay_out(const LayoutRequest& request);

}  // namespace relight::detail
