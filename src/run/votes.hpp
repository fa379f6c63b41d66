#pragma once

#include <cstdint>

#include "comm/group.hpp"

namespace relight::detail {

/// What one rank knows at the end of a step, and all must act on. A rank repeats a vote until it
/// has been acted on.
using Votes = std::uint64_t;

namespace vote {
inline constexpr Votes stop_signal = 1U << 0U;
inline constexpr Votes stop_request = 1U << 1U;
inline constexpr Votes time_limit = 1U << 2U;
inline constexpr Votes save_wanted = 1U << 3U;
inline constexpr Votes scheduled_time = 1U << 4U;
inline constexpr Votes recovery_time = 1U << 5U;
/// Waiting for the others then costs less than hearing from them a step late.
inline constexpr Votes slow_step = 1U << 6U;
inline constexpr Votes still_saving = 1U << 7U;
inline constexpr Votes save_is_doomed = 1U << 8U;
/// Always with `save_wanted`.
inline constexpr Votes save_signal = 1U << 9U;
/// `Run::request_stop`.
inline constexpr Votes stop_call = 1U << 10U;
/// The step's metric is the best so far, and the Run saves on that.
inline constexpr Votes improved = 1U << 11U;
inline constexpr Votes copy_time = 1U << 12U;
inline constexpr Votes still_copying = 1U << 13U;
}  // namespace vote

/// Collective. All ranks' votes.
inline Votes count_votes(Group& group, Votes own) {
  group.all_reduce({&own, 1}, Group::Reduction::bit_or);
  return own;
}

/// Collective. Counts only if `now`, or if some rank had a vote in the step before. So the ranks do
/// not wait for each other in a step in which nothing is due.
inline Votes cast_votes(Group& group, std::int64_t step, Votes own, bool now) {
  const Call call{Call::Kind::end_step, step};
  const bool counts = group.was_flagged() || now;
  if (counts) group.enter(call);
  const Votes all = counts ? count_votes(group, own) : 0;
  group.pass(call, (counts ? own & vote::slow_step : own) != 0);
  return all;
}

}  // namespace relight::detail
