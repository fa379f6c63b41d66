#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace relight::detail {

inline double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Tries `attempt` at growing intervals until it returns true or `timeout` has passed.
template <class Attempt>
bool retry_for(std::chrono::milliseconds timeout, Attempt attempt) {
  const Stopwatch waited;
  std::chrono::milliseconds pause(5);
  while (!attempt()) {
    if (waited.seconds() >= std::chrono::duration<double>(timeout).count()) return false;
    std::this_thread::sleep_for(pause);
    pause = std::min(pause * 2, std::chrono::milliseconds(250));
  }
  return true;
}

}  // namespace relight::detail
