#pragma once

#include <set>

#include "tier/copy_reader.hpp"

namespace relight::detail {

/// Goes through the copies that a resume could use, newest first. Its calls are collective, but
/// where they say otherwise, and only rank 0's arguments count.
class CopySearch {
 public:
  using Filter = std::function<bool(const CopyLabel&)>;

  /// `catalog` is null but on rank 0. Copies that `is_wanted` refuses are left out without a word.
  CopySearch(Group& group, const Hosts& hosts, const Catalog* catalog, Filter is_wanted);

  /// The next copy that is whole, if there is one later than `point`. It takes a part from the
  /// partner where the first holder's is damaged.
  std::optional<CopyReader> next_after(HistoryPoint point);

  /// Only on rank 0: why a job that goes on from this step has passed over later copies.
  [[nodiscard]] std::vector<std::string> reasons_after(std::int64_t step) const {
    return inventory_.reasons_after(step);
  }

 private:
  [[nodiscard]] const Copy* choose_after(HistoryPoint point) const;
  void note_damage(const FoundPart& part);

  Group& group_;
  const Hosts& hosts_;
  const Catalog* catalog_;
  Filter is_wanted_;
  CopyLease lease_;
  std::vector<FoundPart> found_;
  Inventory inventory_;
  std::set<std::string> tried_;
};

}  // namespace relight::detail
