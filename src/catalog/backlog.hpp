#pragma once

#include <deque>

#include "catalog/catalog.hpp"

namespace relight::detail {

/// The checkpoints of a running job that no decision depends on for now, held apart from its
/// catalog. So a save costs the same however many are kept.
///
/// They are those that stay for good, and those in the middle of the newest `keep.last`. The
/// catalog keeps the newest, the best, the pinned and the last sound ones, and all that is about to
/// go.
class Backlog {
 public:
  /// Moves checkpoints here from a catalog that is tidy and has had its retention.
  void take_from(Catalog& catalog, const Policy& policy);
  /// Before a save: gives back those that it may push out of the newest `keep.last`.
  void give_back(Catalog& catalog, const Policy& policy);
  /// The policy that chooses in the catalog what `policy` would choose among all checkpoints.
  [[nodiscard]] Policy adjusted(Policy policy) const;

  /// Whether the catalog can stand in for a new scan: this holds something, and the catalog's own
  /// files and pins are unchanged.
  [[nodiscard]] bool can_trust(const Catalog& catalog) const;
  /// The stricter test before a deletion, which also notices a file that has come or gone.
  [[nodiscard]] bool can_trust_to_delete(const Catalog& catalog) const;

 private:
  std::size_t kept_for_good_ = 0;
  /// Oldest first.
  std::deque<Checkpoint> among_last_;
};

}  // namespace relight::detail
