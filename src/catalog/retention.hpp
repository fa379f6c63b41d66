#pragma once

#include <span>
#include <string>
#include <vector>

#include "catalog/record.hpp"

// Pure functions of a list of checkpoints, which is in order from oldest to newest.
namespace relight::detail {

/// The regular checkpoints that have a finite value of the metric, best first. The older wins a
/// tie.
std::vector<const Checkpoint*> ranked(std::span<const Checkpoint> checkpoints,
                                      const Ranking& ranking);

/// For each checkpoint, why it stays. One without a reason may be deleted.
std::vector<std::vector<std::string>> reasons_to_keep(std::span<const Checkpoint> checkpoints,
                                                      const Policy& policy);

bool deletes_nothing(const Keep& keep);
/// The reason of those that are among the newest `keep.last`.
std::string last_reason(const Keep& keep);

/// Which of them the choice among later ones can depend on, other than by their number.
std::vector<bool> find_decisive(std::span<const Checkpoint> checkpoints, const Policy& policy);

}  // namespace relight::detail
