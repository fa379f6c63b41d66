#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/snapshot.hpp"
#include "comm/shuffle.hpp"
#include "transfer/holders.hpp"

// What each rank says about the entries that it would save, and whether that fits together.
namespace relight::detail {

enum class EntryKind : std::uint8_t { tensor, value, per_rank, generator };

/// What all ranks' claims about an entry come to.
struct Finding {
  EntryKind kind = EntryKind::tensor;
  DType dtype = DType::uint8;
  Shape shape{};
  /// The name of another entry that has the same memory on all holding ranks.
  std::string_view alias_of{};
  /// On any rank.
  bool on_device = false;
  std::uint32_t holding_ranks = 0;
  Grain grain = Grain::coarse;

  void pack(Packer& out) const;
  static Finding unpack(Unpacker& in);
};

/// For each tensor, the one with the least name among those that have the same memory.
std::vector<std::uint32_t> find_originals(const Snapshot& snapshot);

/// Calls `visit(name, claim)` for each tensor, and then for each value.
void for_each_claim(const Snapshot& snapshot, std::span<const std::uint32_t> originals,
                    const std::function<void(std::string_view, std::string_view)>& visit);

/// Answers each claim with the holdings of its boxes. Throws UsageError if they contradict each
/// other.
Finding check_claims(std::string_view name, std::span<Asked> claims);

}  // namespace relight::detail
