#include "catalog/retention.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/text.hpp"

namespace relight::detail {
namespace {

constexpr int recovery_depth = 2;
using Choice = std::vector<const Checkpoint*>;

class Reasons {
 public:
  explicit Reasons(std::span<const Checkpoint> checkpoints)
      : checkpoints_(checkpoints), reasons_(checkpoints.size()) {}

  template <class Test>
  [[nodiscard]] Choice newest_first(Test test) const {
    Choice chosen;
    for (const Checkpoint& checkpoint : std::views::reverse(checkpoints_)) {
      if (test(checkpoint)) chosen.push_back(&checkpoint);
    }
    return chosen;
  }

  void keep(const Checkpoint* checkpoint, const std::string& reason) {
    std::vector<std::string>& known = reasons_of(checkpoint);
    if (std::ranges::count(known, reason) == 0) known.push_back(reason);
  }

  void keep(const Choice& chosen, const std::string& reason, int most = INT32_MAX) {
    for (const Checkpoint* checkpoint : std::views::take(chosen, std::max(most, 0)))
      keep(checkpoint, reason);
  }

  /// For a safety net, which is worth naming only where it makes the difference.
  void keep_if_unkept(const Checkpoint* checkpoint, const std::string& reason) {
    if (reasons_of(checkpoint).empty()) keep(checkpoint, reason);
  }

  std::vector<std::vector<std::string>> take() { return std::move(reasons_); }

 private:
  std::vector<std::string>& reasons_of(const Checkpoint* checkpoint) {
    return reasons_[static_cast<std::size_t>(checkpoint - checkpoints_.data())];
  }

  std::span<const Checkpoint> checkpoints_;
  std::vector<std::vector<std::string>> reasons_;
};

bool is_regular(const Checkpoint& checkpoint) { return !checkpoint.is_recovery; }

void keep_best(Reasons& reasons, std::span<const Checkpoint> checkpoints, const Policy& policy) {
  const Keep& keep = policy.keep;
  const Choice best = ranked(checkpoints, policy.ranking());
  for (std::size_t i = 0; i < best.size() && std::cmp_less(i, std::max(keep.best, 1)); ++i) {
    reasons.keep(best[i], i == 0 ? "best" : cat("best #", i + 1));
  }
  if (best.empty())
    reasons.keep(reasons.newest_first(is_regular), "none has " + keep.metric, keep.best);
  for (const Ranking& former : policy.former_rankings) {
    reasons.keep(ranked(checkpoints, former), "was best by " + former.metric, 1);
  }
}

void keep_temporary(Reasons& reasons, const Keep& keep) {
  Choice regular = reasons.newest_first(is_regular);
  if (keep.promote_every > 0) {
    const auto is_permanent = [](const Checkpoint* checkpoint) {
      return checkpoint->record.permanent;
    };
    reasons.keep({regular.begin(), std::ranges::find_if(regular, is_permanent)},
                 "until the next promotion");
    std::erase_if(regular, is_permanent);
  }
  reasons.keep(regular, last_reason(keep), keep.last);
}

/// Of the checkpoints with the least NaN, keeps the last before each rise in infinities. Where
/// none is there on purpose, that is the last finite one.
void keep_last_sound(Reasons& reasons, const Choice& newest_first) {
  NonFinite bar{INT64_MAX, INT64_MAX};
  std::int64_t least_nan = INT64_MAX;
  for (const Checkpoint* checkpoint : newest_first)
    least_nan = std::min(least_nan, checkpoint->summary.non_finite().nan);
  for (const Checkpoint* checkpoint : newest_first) {
    const NonFinite own = checkpoint->summary.non_finite();
    if (own.nan > least_nan || own >= bar) continue;
    bar = own;
    reasons.keep_if_unkept(checkpoint, own.any() ? "last before more NaN or inf" : "last finite");
  }
}

}  // namespace

bool deletes_nothing(const Keep& keep) {
  return keep.last <= 0 && keep.best <= 0 && keep.promote_every <= 0;
}

std::string last_reason(const Keep& keep) { return cat("last ", keep.last); }

std::vector<bool> find_decisive(std::span<const Checkpoint> checkpoints, const Policy& policy) {
  Reasons reasons(checkpoints);
  const auto all = [&](auto test) { return reasons.newest_first(test); };
  reasons.keep(all(is_regular), "newest", 1);
  reasons.keep(all([](const Checkpoint& c) { return c.pinned || c.is_recovery; }), "apart");
  reasons.keep(all([](const Checkpoint& c) { return c.record.permanent; }), "promoted last", 1);
  keep_best(reasons, checkpoints, policy);
  keep_last_sound(reasons, all([](const Checkpoint& /*any*/) { return true; }));
  keep_last_sound(reasons, all(is_regular));
  std::vector<bool> decisive;
  for (const std::vector<std::string>& own : reasons.take()) decisive.push_back(!own.empty());
  return decisive;
}

Choice ranked(std::span<const Checkpoint> checkpoints, const Ranking& ranking) {
  Choice best;
  for (const Checkpoint& checkpoint : checkpoints) {
    const auto metric = checkpoint.record.metrics.find(ranking.metric);
    if (is_regular(checkpoint) && checkpoint.step() <= ranking.last_step &&
        metric != checkpoint.record.metrics.end() && std::isfinite(metric->second)) {
      best.push_back(&checkpoint);
    }
  }
  std::ranges::stable_sort(best, {}, [&](const Checkpoint* checkpoint) {
    return checkpoint->record.metrics.at(ranking.metric) * (ranking.higher_is_better ? -1 : 1);
  });
  return best;
}

std::vector<std::vector<std::string>> reasons_to_keep(std::span<const Checkpoint> checkpoints,
                                                      const Policy& policy) {
  Reasons reasons(checkpoints);
  const Keep& keep = policy.keep;
  const auto all = [&](auto test) { return reasons.newest_first(test); };
  reasons.keep(all(is_regular), "newest", 1);
  reasons.keep(all([](const Checkpoint& c) { return c.pinned; }), "pinned");
  reasons.keep(all([](const Checkpoint& c) { return c.record.permanent; }), "permanent");
  reasons.keep(all([](const Checkpoint& c) { return c.is_recovery; }), "recovery", recovery_depth);
  keep_best(reasons, checkpoints, policy);
  keep_temporary(reasons, keep);
  if (deletes_nothing(keep)) {
    reasons.keep(all(is_regular), "no rule deletes");
  }
  keep_last_sound(reasons, all([](const Checkpoint& /*any*/) { return true; }));
  // Recovery checkpoints may be on a disk that the next job does not get.
  keep_last_sound(reasons, all(is_regular));
  return reasons.take();
}

}  // namespace relight::detail
