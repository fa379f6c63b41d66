#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace relight::cli {

/// Runs `command`, with no shell, as a program under `relight check` that is to end after `steps`
/// in `directory`. Its output goes to `log`. Returns its exit status, or 128 plus its signal, once
/// it and all that it has left running are gone. Throws UsageError if it cannot be started, or if
/// the user has interrupted it.
int run_trial(std::vector<std::string> command, std::int64_t steps,
              const std::filesystem::path& directory, const std::filesystem::path& log);

}  // namespace relight::cli
