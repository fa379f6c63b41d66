#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>

namespace relight::detail {

/// Ends the process with a message when there is no progress for too long. For calls that can
/// hang and cannot be interrupted: a job that dies is requeued, while one that hangs burns its
/// time.
class Watchdog {
 public:
  static constexpr int exit_status = 70;

  Watchdog(std::chrono::milliseconds limit, std::string message);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  void note_progress();

 private:
  void watch(std::chrono::milliseconds limit, const std::string& message);

  std::mutex mutex_;
  std::condition_variable finished_;
  bool done_ = false;
  std::chrono::steady_clock::time_point last_progress_ = std::chrono::steady_clock::now();
  std::thread thread_;
};

}  // namespace relight::detail
