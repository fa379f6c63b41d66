#pragma once

#include <functional>
#include <string_view>

namespace relight {

enum class LogLevel { info, warning };

using LogHandler = std::function<void(LogLevel level, std::string_view line)>;

/// Sends Relight's log lines to `handler`; an empty one restores the default. The default writes
/// to standard error, filtered by the variable RELIGHT_LOG: `info` (default), `warning` or `off`.
void set_log_handler(LogHandler handler);

}  // namespace relight
