#pragma once

#include "checkpoint/save_plan.hpp"

// The shared entries whose holders' copies are not all equal, aliases included. Each function is
// collective, and returns the same on every rank.
namespace relight::detail {

NameSet differing_on_devices(Group& group, const Snapshot& snapshot, const SavePlan& plan);
/// Values, and with `compare_tensors` the tensors that no rank has on a device.
NameSet differing_on_hosts(Group& group, const Snapshot& snapshot, const SavePlan& plan,
                           bool compare_tensors);

}  // namespace relight::detail
