#pragma once

#include <deque>
#include <optional>

#include "base/clock.hpp"
#include "run/journal.hpp"

namespace relight::detail {

/// Young's interval, sqrt(2 x the cost of a save x the time between failures), at which saving and
/// redoing lost work waste the least together. Only rank 0 has one.
class AutoInterval {
 public:
  /// Takes the run's failures and the last cost from its events, so the job must have started.
  AutoInterval(const RunOptions& options, Journal& journal, const std::filesystem::path& directory,
               std::uint64_t hosts);

  /// Nothing until a save has been timed.
  [[nodiscard]] std::optional<double> seconds() const { return seconds_; }
  /// No save may be in flight. `busy_seconds` is how long it was at work, in the background or not.
  void note_save(double stall_seconds, double busy_seconds);

 private:
  void choose();

  const RunOptions& options_;
  Journal& journal_;
  std::uint64_t hosts_;
  /// Those that only a shared checkpoint could recover from.
  int failures_ = 0;
  double earlier_seconds_ = 0;
  Stopwatch running_;
  // Of the last few saves.
  std::deque<double> stalls_;
  std::deque<double> durations_;
  std::optional<double> seconds_;
  double told_seconds_ = 0;
};

}  // namespace relight::detail
