#include "mpi/watchdog.hpp"

#include <cstdio>
#include <cstdlib>

namespace relight::detail {

Watchdog::Watchdog(std::chrono::milliseconds limit, std::string message)
    : thread_([this, limit, text = std::move(message)] { watch(limit, text); }) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    done_ = true;
  }
  finished_.notify_one();
  thread_.join();
}

void Watchdog::note_progress() {
  const std::scoped_lock lock(mutex_);
  last_progress_ = std::chrono::steady_clock::now();
}

void Watchdog::watch(std::chrono::milliseconds limit, const std::string& message) {
  // Longer limits would overflow the clock.
  limit = std::min<std::chrono::milliseconds>(limit, std::chrono::years(1));
  std::unique_lock lock(mutex_);
  while (!finished_.wait_until(lock, last_progress_ + limit, [this] { return done_; })) {
    if (std::chrono::steady_clock::now() < last_progress_ + limit) continue;
    // Not MPI_Abort or exit: the main thread is inside MPI, and HDF5's exit handler would hang too.
    std::fprintf(stderr, "relight: %s\n", message.c_str());
    std::_Exit(exit_status);
  }
}

}  // namespace relight::detail
