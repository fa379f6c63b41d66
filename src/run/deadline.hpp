#pragma once

#include <algorithm>
#include <optional>

#include "relight/run.hpp"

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

}  // namespace relight::detail
