#pragma once

#include "run/run_directory.hpp"

namespace relight::detail {

/// Loads what `options` ask for, falling back past damaged files. `files` is null on all ranks
/// but 0, and there too if checkpointing is off. `overwritten` is as for `load_file`. Collective.
ResumeReport resume_run(Group& group, RunDirectory* files, const State& state,
                        const RunOptions& run_options, const ResumeOptions& options,
                        bool has_trained, std::set<std::string>& overwritten);

}  // namespace relight::detail
