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

/// When to save.
class Schedule {
 public:
  explicit Schedule(const RunOptions& options) : options_(options) {}

  /// Which intervals of time have passed. Only rank 0's count.
  [[nodiscard]] Votes votes() const;
  [[nodiscard]] std::optional<SaveKind> due(std::int64_t step, Votes all, bool stopping) const;
  /// Whether someone counts on this very save, so that it is not skipped.
  [[nodiscard]] bool is_promised(std::int64_t step, Votes all) const;
  void note_save(SaveKind kind);

 private:
  const RunOptions& options_;
  Stopwatch since_scheduled_;
  Stopwatch since_any_;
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
