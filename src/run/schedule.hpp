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

}  // namespace relight::detail
