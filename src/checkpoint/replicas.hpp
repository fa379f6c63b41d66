#pragma once

#include <set>
#include <string>

#include "checkpoint/save_plan.hpp"

namespace relight::detail {

using NameSet = std::set<std::string, std::less<>>;

/// The shared entries whose holders' copies are not all equal, aliases included. Values are always
/// compared. Collective, and the same on every rank.
NameSet differing_entries(Group& group, const Snapshot& snapshot, const SavePlan& plan,
                          bool compare_tensors);

}  // namespace relight::detail
