#pragma once

#include <functional>
#include <string_view>

namespace relight {

enum class LogLevel { info, warning };

using LogHandler = std::function<void(LogLevel level, std::string_view line)>;

/// Sends Relight's log lines to `handler`, and an empty one restores the default. The handler may
/// be called from Relight's own threads, and must not throw.
///
/// The default writes to standard error. The variable RELIGHT_LOG filters that: it is `info`, which
/// is the default, `warning` or `off`.
void set_log_handler(LogHandler handler);

}  // namespace relight
