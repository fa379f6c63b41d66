#pragma once

#include <set>
#include <string>

#include "checkpoint/save_plan.hpp"

namespace relight::detail {

using NameSet = std::set<std::string, std::less<>>;

/// By tensor, whether this save compares its copies. On a device that takes a download, so after a
/// plan's first save, large ones there take turns. A background save has them on the host anyway.
std::vector<bool> choose_tensors_to_compare(SavePlan& plan, bool in_background);

/// The shared entries whose holders' copies are not all equal, aliases included. Values are always
/// compared. Collective, and the same on every rank.
NameSet differing_entries(Group& group, const Snapshot& snapshot, const SavePlan& plan,
                          const std::vector<bool>& compared);

}  // namespace relight::detail
