#pragma once

#include <optional>

#include "base/clock.hpp"
#include "comm/group.hpp"
#include "run/record.hpp"

namespace relight::detail {

/// Throws UsageError. Local.
void check_run_options(const RunOptions& options);
/// The options on which the ranks' calls depend, for comparing.
std::string encode_for_agreement(const RunOptions& options);

/// When to save.
class Schedule {
 public:
  explicit Schedule(const RunOptions& options) : options_(options) {}

  /// Collective if an interval is one of time.
  std::optional<SaveKind> due(Group& group, std::int64_t step) const;
  void note_save(SaveKind kind);

 private:
  const RunOptions& options_;
  Stopwatch since_scheduled_;
  Stopwatch since_any_;
};

}  // namespace relight::detail
