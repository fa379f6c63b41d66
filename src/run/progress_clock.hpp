#pragma once

#include <mutex>

#include "base/clock.hpp"
#include "base/worker.hpp"
#include "catalog/launches.hpp"

namespace relight::detail {

/// Tells rank 0's time in training from that in saves. A thread writes both down once a second,
/// with the step: a job that is killed has no other way to tell of them, and a wrapper sees there
/// that a job hangs.
class ProgressClock {
 public:
  /// Its life counts as saving once it is over, since a save that never ends is a hang. The clock
  /// may be null.
  class Saving {
   public:
    explicit Saving(ProgressClock* clock) : clock_(clock) { turn(true); }
    ~Saving() { turn(false); }
    Saving(const Saving&) = delete;
    Saving& operator=(const Saving&) = delete;

   private:
    void turn(bool is_saving) const;
    ProgressClock* clock_;
  };

  /// Only while the job is known to have the directory.
  ProgressClock(const std::filesystem::path& directory, std::string launch, std::int64_t step);

  void end_step(std::int64_t step);
  [[nodiscard]] JobProgress read() const;

 private:
  void write() const;

  /// Empty if it could not be made.
  std::optional<File> file_;
  mutable std::mutex mutex_;
  JobProgress progress_;
  Stopwatch lap_;
  bool is_saving_ = false;
  /// The training of the step that is under way, before the current lap.
  double unfinished_seconds_ = 0;
  Ticker ticker_;
};

}  // namespace relight::detail
