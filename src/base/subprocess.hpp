#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace relight::detail {

/// Starts a program without a shell, with no input, and with its standard output on the descriptor
/// `output`. Its errors go there too, or nowhere. If it cannot be started, errno says why.
std::optional<pid_t> spawn(std::vector<std::string>& command, int output, bool with_errors);
/// The status that `waitpid` gives.
int wait_for_exit(pid_t child);

/// What a program prints, run without a shell. Nothing if it is missing, fails or takes too long.
std::optional<std::string> output_of(std::vector<std::string> command,
                                     std::chrono::milliseconds limit);

}  // namespace relight::detail
