#pragma once

#include <string>

#include "relight/config.hpp"

namespace relight::detail {

/// For front ends, before any Run is made.
void register_library(const std::string& name, const std::string& version);

/// How, where and from what code this process was started. Of the environment, it takes only
/// Slurm's ids, since the rest may hold secrets, and it leaves those out of the commands.
Value::Map describe_launch(const Config& config);

/// Zero if the system does not tell.
double process_age_seconds();

}  // namespace relight::detail
