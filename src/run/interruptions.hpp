#pragma once

#include <atomic>
#include <filesystem>
#include <optional>

#include "base/clock.hpp"
#include "run/deadline.hpp"
#include "run/signals.hpp"
#include "run/votes.hpp"

namespace relight::detail {

/// What asks a rank from outside to save or stop: signals, and on rank 0 requests and the time
/// limit.
class Interruptions {
 public:
  /// `directory` is empty on the other ranks, and if checkpointing is off.
  Interruptions(const RunOptions& options, std::filesystem::path directory);

  void begin_step();
  Votes end_step();
  Votes votes();

  /// Safe on any thread, and in a signal handler.
  void request_stop() { stop_is_called_for_ = true; }
  void renew_handlers() const;

  void note_load(double seconds);
  void note_save(double seconds);
  /// Takes back the votes that the job is acting on.
  void acknowledge(Votes all);

 private:
  void look_for_requests();
  void drop_late_save_signal();

  SignalWatch stop_signals_;
  SignalWatch save_signals_;
  std::atomic<bool> stop_is_called_for_ = false;
  Stopwatch step_;
  Votes acknowledged_stops_ = 0;
  /// A launcher signals the ranks one by one, so this rank's may come after the save that it
  /// caused.
  bool saves_for_others_signal_ = false;
  std::optional<Stopwatch> since_save_for_others_signal_;

  // Only on rank 0.
  std::filesystem::path directory_;
  std::optional<Deadline> deadline_;
  std::optional<Stopwatch> since_look_;
  Votes requests_ = 0;
  bool ignores_save_requests_ = false;
};

}  // namespace relight::detail
