#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace relight::detail {

/// What a program prints, run without a shell. Nothing if it is missing, fails or takes too long.
std::optional<std::string> output_of(std::vector<std::string> command,
                                     std::chrono::milliseconds limit);

}  // namespace relight::detail
