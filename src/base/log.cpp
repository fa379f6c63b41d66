#include "base/log.hpp"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "base/host.hpp"
#include "base/text.hpp"

namespace relight {
namespace {

struct Destination {
  std::mutex mutex;
  LogHandler handler;
};

Destination& destination() {
  static Destination instance;
  return instance;
}

thread_local std::string prefix;

void write_to_stderr(LogLevel level, std::string_view line) {
  const std::string least = detail::environment_variable("RELIGHT_LOG");
  const bool warning = level == LogLevel::warning;
  if (least == "off" || (least == "warning" && !warning)) return;
  std::fputs(detail::cat("relight: ", warning ? "warning: " : "", line, '\n').c_str(), stderr);
}

}  // namespace

void set_log_handler(LogHandler handler) {
  const std::scoped_lock lock(destination().mutex);
  destination().handler = std::move(handler);
}

detail::LogPrefix::LogPrefix(std::string text) : outer_(std::exchange(prefix, std::move(text))) {}
detail::LogPrefix::~LogPrefix() { prefix = std::move(outer_); }

std::string detail::LogPrefix::current() { return prefix; }

void detail::log(LogLevel level, std::string_view line) noexcept {
  try {
    const std::scoped_lock lock(destination().mutex);
    const LogHandler& handler = destination().handler;
    (handler ? handler : write_to_stderr)(level, printable(cat(prefix, line)));
  } catch (...) {
    std::fputs("relight: warning: the log handler threw an exception\n", stderr);
  }
}

}  // namespace relight
