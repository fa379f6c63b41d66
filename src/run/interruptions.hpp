#pragma once

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <optional>

#include "base/clock.hpp"
#include "relight/run.hpp"
#include "run/signals.hpp"
#include "run/votes.hpp"

namespace relight::detail {

/// When the job must stop in order to save before its time limit.
class Deadline {
 public:
  /// May ask Slurm. Throws UsageError for a malformed RELIGHT_END_TIME.
  explicit Deadline(const RunOptions& options);

  void note_step(double seconds) { steps_.note(seconds); }
  void note_load(double seconds) { saves_.guess = seconds; }
  void note_save(double seconds) { saves_.longest = std::max(saves_.longest.value_or(0), seconds); }
  [[nodiscard]] bool is_near() const;

 private:
  struct Durations {
    /// Stands in until one has been timed.
    std::optional<double> guess;
    std::optional<double> longest;

    /// A job's first step may compile for minutes, so it is only a guess.
    void note(double seconds) {
      if (guess) longest = std::max(longest.value_or(0), seconds);
      guess = seconds;
    }
  };

  /// Seconds since 1970.
  std::optional<double> end_;
  double margin_seconds_;
  /// A background save may be in flight before the last one.
  double saves_left_;
  Durations steps_;
  Durations saves_;
};

/// What asks a rank from outside to save or stop: signals, and on rank 0 requests and the time
/// limit.
class Interruptions {
 public:
  /// `directory` is empty on the other ranks, and if checkpointing is off.
  Interruptions(const RunOptions& options, std::filesystem::path directory);

  void begin_step();
  /// While a background save fills the link to the file server, a look for requests could take
  /// seconds. They would have to wait for that save anyway.
  Votes end_step(bool is_saving);
  Votes votes(bool is_saving);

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
