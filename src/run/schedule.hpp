#pragma once

#include <optional>

#include "base/clock.hpp"
#include "catalog/record.hpp"
#include "run/votes.hpp"

namespace relight::detail {

/// Throws UsageError. Local.
void check_run_options(const RunOptions& options);
/// The options on which the ranks' calls depend, for comparing.
std::string encode_for_agreement(const RunOptions& options);

inline bool makes_copies(const RunOptions& options) {
  return options.local.every.steps > 0 || options.local.every.time.count() > 0;
}

/// When to save.
class Schedule {
 public:
  explicit Schedule(const RunOptions& options) : options_(options) {}

  /// Which intervals of time have passed. Only rank 0's count. `automatic_seconds` is the
  /// automatic one, if it applies now.
  [[nodiscard]] Votes votes(std::optional<double> automatic_seconds) const;
  [[nodiscard]] std::optional<SaveKind> due(std::int64_t step, Votes all, bool stopping) const;
  /// Whether someone counts on this very save, so that it is not skipped.
  [[nodiscard]] bool is_promised(std::int64_t step, Votes all) const;
  void note_save(SaveKind kind);

  /// Whether the step is to get a local copy, now or as soon as it can.
  [[nodiscard]] bool wants_copy(std::int64_t step, Votes all) const;
  void note_copy() { since_copy_ = {}; }

  [[nodiscard]] double seconds_since_scheduled() const {
    return carried_seconds_ + since_scheduled_.seconds();
  }
  /// After a resume from a local copy. Else a job that is killed often would never save again.
  void carry_over(double seconds_since_scheduled, bool is_overdue);

 private:
  const RunOptions& options_;
  Stopwatch since_scheduled_;
  Stopwatch since_any_;
  Stopwatch since_copy_;
  double carried_seconds_ = 0;
  bool is_overdue_ = false;
};

/// Follows the metric that ranks a run's checkpoints from step to step. Only rank 0's counts.
class Improvements {
 public:
  explicit Improvements(const Keep& keep) : keep_(keep) {}

  /// Whether a checkpoint with these metrics would be the best one.
  [[nodiscard]] bool would_be_best(const Metrics& metrics) const;
  void note_step(std::int64_t step, const Metrics& metrics);
  /// After a resume, and when a save begins or fails.
  void note_best_saved(std::optional<double> metric) { best_saved_ = metric; }
  /// After a save has begun. Warns, once, if a step between the saves was better than all of them.
  void warn_of_lost_best();
  /// After a resume, the steps since that checkpoint are void.
  void forget_steps() { best_step_.reset(); }

 private:
  struct Step {
    std::int64_t step;
    double metric;
  };

  [[nodiscard]] bool beats(double metric, std::optional<double> other) const;

  const Keep& keep_;
  std::optional<double> best_saved_;
  std::optional<Step> best_step_;
  bool has_warned_ = false;
};

}  // namespace relight::detail
