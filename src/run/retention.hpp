#pragma once

#include <span>
#include <string>
#include <vector>

#include "run/record.hpp"

// Pure functions of a list of checkpoints, which is in order from oldest to newest.
namespace relight::detail {

/// The regular checkpoints that have a finite value of the metric, best first. The older wins a
/// tie.
std::vector<const Checkpoint*> ranked(std::span<const Checkpoint> checkpoints,
                                      const Ranking& ranking);

/// For each checkpoint, why it stays. One without a reason may be deleted.
std::vector<std::vector<std::string>> reasons_to_keep(std::span<const Checkpoint> checkpoints,
                                                      const Policy& policy);

}  // namespace relight::detail
