#pragma once

#include <string>
#include <string_view>

#include "relight/log.hpp"

namespace relight::detail {

/// Never throws: a failing handler on one rank must not take that rank out of a collective.
void log(LogLevel level, std::string_view line) noexcept;

inline void log_info(std::string_view line) noexcept { log(LogLevel::info, line); }
inline void log_warning(std::string_view line) noexcept { log(LogLevel::warning, line); }

/// While it lives, this thread's log lines start with `text`.
class LogPrefix {
 public:
  explicit LogPrefix(std::string text);
  ~LogPrefix();
  LogPrefix(const LogPrefix&) = delete;
  LogPrefix& operator=(const LogPrefix&) = delete;

  static std::string current();

 private:
  std::string outer_;
};

}  // namespace relight::detail
