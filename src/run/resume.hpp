#pragma once

#include "run/run_directory.hpp"
#include "tier/hosts.hpp"
#include "tier/part.hpp"

namespace relight::detail {

/// What a resume works with, apart from the caller's options.
struct ResumeContext {
  Group& group;
  /// Null on all ranks but 0, and there too if checkpointing is off.
  RunDirectory* files;
  const State& state;
  const RunOptions& run_options;
  /// Where to look for local copies. Null if it is not to.
  const Hosts* hosts;
  bool has_trained;
  /// As for `load_file`.
  TextSet& overwritten;
};

struct Resumed {
  ResumeReport report;
  /// Of the local copy that was loaded.
  std::optional<CopyLabel> copy;
};

/// Loads what `options` ask for, falling back past damaged files and copies. Collective.
Resumed resume_run(const ResumeContext& context, const ResumeOptions& options);

}  // namespace relight::detail
