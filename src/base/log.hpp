#pragma once

#include <string_view>

#include "relight/log.hpp"

namespace relight::detail {

/// Never throws: a failing handler on one rank must not take that rank out of a collective.
void log(LogLevel level, std::string_view line) noexcept;

inline void log_info(std::string_view line) noexcept { log(LogLevel::info, line); }
inline void log_warning(std::string_view line) noexcept { log(LogLevel::warning, line); }

}  // namespace relight::detail
