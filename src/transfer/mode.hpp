#pragma once

#include "relight/checkpoint.hpp"
#include "store/file.hpp"
#include "transfer/transfer.hpp"

namespace relight::detail {

/// What `Io::automatic` decides by.
struct Site {
  bool one_host = true;
  /// As rank 0 sees it.
  FileSystem file_system = FileSystem::local;
  bool has_mpi = true;
};

/// The mode to try first. If some rank then does not see the file, `gather` takes over.
Io choose_io(const Site& site, Direction direction);

/// Whether a rank that does not see a new file may yet come to see it.
bool may_see_late(const Site& site);

}  // namespace relight::detail
