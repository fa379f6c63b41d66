#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/snapshot.hpp"
#include "comm/group.hpp"
#include "format/layout.hpp"
#include "transfer/holders.hpp"

namespace relight::detail {

/// What the ranks have agreed about the entries to save. It depends on names, types, shapes and
/// boxes only, so it serves save after save.
struct SavePlan {
  /// One of this rank's declared tensors.
  struct Own {
    /// Its row of the index, unless it is per rank.
    std::optional<std::size_t> tensor;
    /// By shard.
    std::vector<Holding> holdings;
  };

  // The same on every rank.
  std::uint64_t id = 0;
  std::vector<IndexRow> tensors;
  /// For each tensor, the one whose bytes it shares: itself, unless it is an alias.
  std::vector<std::size_t> originals;
  std::vector<Grain> grains;
  std::vector<bool> on_device;
  std::uint64_t blocking_saves = 0;
  EntryLists entries;

  // In the order of this rank's snapshot.
  std::vector<Own> own_tensors;
  std::vector<Holding> own_values;
  std::string own_description;

  /// Only on rank 0.
  std::optional<Layout> layout;
  bool warned_of_preallocation = false;
  std::set<std::string> known_to_differ;
};

/// Keeps `plan` if no rank's description has changed, and else makes a new one. Collective.
/// Throws UsageError if the ranks contradict each other.
/// Returns whether the plan is new.
bool update_plan(Group& group, const Snapshot& snapshot, std::shared_ptr<SavePlan>& plan);

using NameSet = std::set<std::string, std::less<>>;

/// By tensor, whether this save compares its copies. On a device that takes a download, so after a
/// plan's first save, large ones there take turns. A background save has them on the host anyway.
std::vector<bool> choose_tensors_to_compare(SavePlan& plan, bool in_background);

/// The shared entries whose holders' copies are not all equal, aliases included. Values are always
/// compared. Collective, and the same on every rank.
NameSet differing_entries(Group& group, const Snapshot& snapshot, const SavePlan& plan,
                          const std::vector<bool>& compared);

}  // namespace relight::detail
