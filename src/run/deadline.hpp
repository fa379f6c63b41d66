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

  void note_step(double seconds) { longest_step_ = std::max(longest_step_, seconds); }
  void note_save(double seconds) { longest_save_ = std::max(longest_save_, seconds); }
  [[nodiscard]] bool is_near() const;

 private:
  /// Seconds since 1970.
  std::optional<double> end_;
  double margin_seconds_;
  /// A background save may be in flight before the last one.
  double saves_;
  double longest_step_ = 0;
  double longest_save_ = 0;
};

}  // namespace relight::detail
