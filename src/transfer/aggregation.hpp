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

struct Aggregators {
  /// The first so many ranks.
  std::size_t count = 1;
  /// Which of them has a window, the same on every rank. If it is empty, they take turns.
  std::function<std::size_t(const Window&)> choose{};
};

/// Moves the regions that are routed through aggregators, in rounds of bounded size. Collective;
/// failures are thrown on every rank.
void move_aggregated(Group& group, const Aggregators& aggregators, const MoveWindows& move_windows,
                     const Announce& announce, Transfer& transfer);

}  // namespace relight::detail
