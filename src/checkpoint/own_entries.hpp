#pragma once

#include <map>
#include <span>
#include <string>

#include "checkpoint/open_checkpoint.hpp"
#include "checkpoint/stored_entries.hpp"

namespace relight::detail {

/// What the ranks' rows of a file hold for this rank.
struct OwnEntries {
  /// Its own, if the file has one. After a change of the world size also rank 0's, and all of
  /// them if an object remaps.
  RankDocuments documents{};
  /// False after a change of the world size that was not allowed.
  bool may_use_own = true;
  /// From the users' remap functions, by name in the state. They take the place of `own`.
  std::map<std::string, RankEntry, std::less<>> remapped{};

  /// Collective.
  static OwnEntries read(Group& group, OpenCheckpoint& checkpoint, const StoredEntries& entries,
                         std::span<const Tracked> tracked, Match world);
};

}  // namespace relight::detail
