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

using NameSet = std::set<std::string, std::less<>>;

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
  /// On any rank.
  std::vector<bool> on_device;
  /// Numbers the tensors on devices by size, so that dealing them out in turn is fair.
  std::vector<std::uint32_t> turns;
  EntryLists entries;

  // In the order of this rank's snapshot.
  std::vector<Own> own_tensors;
  std::vector<Holding> own_values;
  std::string own_description;

  /// Only on rank 0.
  std::optional<Layout> layout;
  /// The same on every rank.
  NameSet known_to_differ;

  /// Whether this holder is the one that downloads a box whose copies are equal.
  [[nodiscard]] bool has_turn(std::size_t tensor, const Holding& holding) const {
    return (turns[tensor] + holding.box) % holding.holders == holding.holder;
  }
};

/// Keeps `plan` if no rank's description has changed, and else makes a new one. Collective.
/// Throws UsageError if the ranks contradict each other.
/// Returns whether the plan is new.
bool update_plan(Group& group, const Snapshot& snapshot, std::shared_ptr<SavePlan>& plan);

// The shared entries whose holders' copies are not all equal, aliases included. Each is collective,
// and the same on every rank.
NameSet differing_on_devices(Group& group, const Snapshot& snapshot, const SavePlan& plan);
/// Values, and with `compare_tensors` the tensors that no rank has on a device.
NameSet differing_on_hosts(Group& group, const Snapshot& snapshot, const SavePlan& plan,
                           bool compare_tensors);

}  // namespace relight::detail
