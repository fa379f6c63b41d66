#pragma once

#include <functional>

#include "comm/agreement.hpp"
#include "transfer/transfer.hpp"
#include "transfer/window_plan.hpp"

namespace relight::detail {

/// Moves one round's windows between the aggregators' buffers and the file. Every rank calls it;
/// `own` is null for a rank that has no window in the round. `bytes` start where that window does.
using MoveWindows = std::function<void(const Window* own, char* bytes, Outcome&)>;

/// Moves the regions that are routed through aggregators. Collective; failures are thrown on every
/// rank.
void move_aggregated(Group& group, const WindowPlan& plan, const MoveWindows& move_windows,
                     Transfer& transfer);

}  // namespace relight::detail
