#pragma once

#include <functional>
#include <span>

#include "comm/agreement.hpp"
#include "transfer/plan.hpp"
#include "transfer/transfer.hpp"

namespace relight::detail {

/// Moves one round's windows between the aggregators' buffers and the file. Every rank calls it;
/// `own` is null for a rank that has no window in the round. `bytes` start where that window does.
using MoveWindows =
    std::function<void(std::span<const Window> round, const Window* own, char* bytes, Outcome&)>;

/// Gets this rank's windows, in order, before the first round. May be empty.
using Announce = std::function<void(const Window&)>;

/// Moves the regions that are routed through aggregators, which are the first `aggregators` ranks,
/// in rounds of bounded size. Collective; failures are thrown on every rank.
void move_aggregated(Group& group, std::size_t aggregators, const MoveWindows& move_windows,
                     const Announce& announce, Transfer& transfer);

}  // namespace relight::detail
