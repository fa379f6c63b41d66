#include "catalog/backlog.hpp"

#include <algorithm>

#include "catalog/retention.hpp"

namespace relight::detail {
namespace {

/// Up to so many, reading them all again costs little, and notices every change.
constexpr std::size_t newest_in_catalog = 8;

bool counts_for_last(const Checkpoint& checkpoint, const Keep& keep) {
  return !checkpoint.is_recovery && (keep.promote_every <= 0 || !checkpoint.record.permanent);
}

}  // namespace

void Backlog::take_from(Catalog& catalog, const Policy& policy) {
  std::vector<Checkpoint>& live = catalog.live;
  const bool is_orderly =
      catalog.superseded.empty() && catalog.unreadable.empty() && catalog.inaccessible.empty();
  if (live.size() <= newest_in_catalog || !is_orderly) return;
  const Policy own = adjusted(policy);
  const std::vector<bool> decisive = find_decisive(live, own);
  const auto reasons = reasons_to_keep(live, own);
  std::vector<Checkpoint> staying;
  for (std::size_t i = 0; i < live.size(); ++i) {
    Checkpoint& checkpoint = live[i];
    const bool may_go = i + newest_in_catalog < live.size() && !decisive[i] && !reasons[i].empty();
    const bool is_among_last = std::ranges::count(reasons[i], last_reason(own.keep)) > 0;
    if (may_go && is_among_last &&
        (among_last_.empty() || among_last_.back().order() < checkpoint.order())) {
      among_last_.push_back(std::move(checkpoint));
    } else if (may_go && !is_among_last &&
               (checkpoint.record.permanent || deletes_nothing(policy.keep))) {
      ++kept_for_good_;
    } else {
      staying.push_back(std::move(checkpoint));
    }
  }
  live = std::move(staying);
}

void Backlog::give_back(Catalog& catalog, const Policy& policy) {
  while (!among_last_.empty()) {
    const auto newer = std::ranges::count_if(catalog.live, [&](const Checkpoint& checkpoint) {
      return counts_for_last(checkpoint, policy.keep) &&
             checkpoint.order() > among_last_.front().order();
    });
    if (newer + std::ssize(among_last_) < policy.keep.last) return;
    catalog.add(std::move(among_last_.front()));
    among_last_.pop_front();
  }
}

Policy Backlog::adjusted(Policy policy) const {
  policy.keep.last -= static_cast<int>(among_last_.size());
  return policy;
}

bool Backlog::can_trust(const Catalog& catalog) const {
  if (kept_for_good_ == 0 && among_last_.empty()) return false;
  return std::ranges::all_of(catalog.live, [&](const Checkpoint& checkpoint) {
    return status_of(checkpoint.path) == checkpoint.stamp &&
           is_pinned(catalog.directory, checkpoint) == checkpoint.pinned;
  });
}

bool Backlog::can_trust_to_delete(const Catalog& catalog) const {
  if (kept_for_good_ == 0 && among_last_.empty()) return true;  // it was scanned for this save
  auto expected = catalog.other_names + kept_for_good_ + among_last_.size();
  expected +=
      static_cast<std::size_t>(std::ranges::count(catalog.live, false, &Checkpoint::is_recovery));
  for (const char* link : {in_run::last, in_run::best})
    expected += is_present(catalog.directory / link) ? 1U : 0U;
  return can_trust(catalog) && count_names(catalog.directory, ".h5") == expected;
}

}  // namespace relight::detail
