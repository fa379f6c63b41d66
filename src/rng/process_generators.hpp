#pragma once

#include <memory>
#include <string>
#include <vector>

#include "relight/state.hpp"

namespace relight::detail {

/// Adds a process-wide generator, as a front end does for its framework's default one.
void register_generator(const std::string& key, std::shared_ptr<Generator> generator);

/// What `state` tracks, and the process-wide generators.
std::vector<Tracked> all_tracked(const State& state);

/// Throws UsageError inside a RandomScope, where the generators are not those of training.
void require_no_random_scope();

}  // namespace relight::detail
