#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace relight::detail {

/// Unwinds a worker's job when its owner has gone.
struct Abandoned {};

/// A thread on which no signal is handled, so that the program's handlers run where they expect.
std::thread start_thread(std::function<void()> job);

/// Repeats `step` until it returns true, with sleeps that grow with the time waited.
void poll_sleeping(const std::function<bool()>& step);

/// Calls `tick` at an interval, on a thread of its own, for as long as it lives. `tick` must not
/// throw. A forked child gets no ticks, and may destroy its copy.
class Ticker {
 public:
  Ticker(std::chrono::milliseconds interval, std::function<void()> tick);
  ~Ticker();
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;

 private:
  struct Shared;
  std::unique_ptr<Shared> shared_;
};

/// A thread for one job. What may not run on it, HDF5 and perhaps MPI, it hands back to the
/// owner's thread as an errand. Neither side spins while it waits.
class Worker {
 public:
  /// Does a little without blocking, and returns whether it is done.
  using Step = std::function<bool()>;
  /// Of flags that are only changed through `announce`.
  using Condition = std::function<bool()>;

  Worker() = default;
  ~Worker() { abandon(); }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  void announce(const std::function<void()>& change);
  bool holds(const Condition& condition);

  // For the owner.
  /// `job` must not throw.
  void start(std::function<void()> job);
  /// Runs errands until the condition holds.
  void serve_until(const Condition& condition);
  /// Runs errands for as long as they follow each other closely, and a few milliseconds at most.
  void serve_briefly();
  /// Makes the job's next wait throw Abandoned, and joins it.
  void abandon();

  /// Once the job is done: its time in `wait_until` and `delegate`.
  [[nodiscard]] double waited_seconds() const { return waited_seconds_; }

  // For the job. All of these throw Abandoned.
  void throw_if_abandoned() const;
  void wait_until(const Condition& condition);
  /// Repeats `step`, with sleeps in between.
  void poll(const Step& step) const;
  /// Has the owner repeat `step`, which must not throw.
  void delegate(const Step& step);

 private:
  bool try_errand(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  const Step* errand_ = nullptr;
  std::atomic<bool> abandoned_ = false;
  double waited_seconds_ = 0;
  std::thread thread_;
};

}  // namespace relight::detail
