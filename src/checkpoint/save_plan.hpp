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
/// boxes only, so it serves save after save. Only rank 0 learns of entries that it does not hold.
struct SavePlan {
  /// One of this rank's declared tensors. None of this matters if that is per rank.
  struct Own {
    /// Of its bytes, in the layout that `placed_in` names.
    std::uint64_t offset = 0;
    /// In the index.
    std::uint32_t row = 0;
    /// The declared tensor whose bytes it shares, if it is an alias.
    std::optional<std::uint32_t> original{};
    /// Numbers the tensors on devices by size, so that dealing them out in turn is fair.
    std::uint32_t turn = 0;
    std::uint32_t first_holding = 0;
    Grain grain = Grain::coarse;
    /// On any rank.
    bool on_device = false;

    /// Whether this holder is the one that downloads a box whose copies are equal.
    [[nodiscard]] bool has_turn(const Holding& holding) const {
      return (turn + holding.box) % holding.holders == holding.holder;
    }
  };

  // The same on every rank.
  std::uint64_t id = 0;
  std::size_t tensor_count = 0;
  bool has_devices = false;
  NameSet known_to_differ;

  // In the order of this rank's snapshot.
  std::vector<Own> own_tensors;
  std::vector<Holding> shard_holdings;
  std::vector<Holding> own_values;
  /// A hash of all that the plan depends on here.
  std::string own_description;
  std::uint64_t placed_in = 0;

  // Only on rank 0.
  Index tensors;
  /// For each row, the one whose bytes it shares: itself, unless it is an alias.
  std::vector<std::uint32_t> originals;
  EntryLists entries;
  std::optional<Layout> layout;
  /// Counts the layouts so far.
  std::uint64_t layout_number = 0;

  /// Takes the numbers of a tensor in the snapshot and of its shard.
  [[nodiscard]] const Holding& holding_of(std::size_t tensor, std::size_t shard) const {
    return shard_holdings[own_tensors[tensor].first_holding + shard];
  }
};

/// Keeps `plan` if no rank's description has changed, and else makes a new one. Collective.
/// Throws UsageError if the ranks contradict each other.
/// Returns whether the plan is new.
bool update_plan(Group& group, const Snapshot& snapshot, std::shared_ptr<SavePlan>& plan);

}  // namespace relight::detail
