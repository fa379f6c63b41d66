#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "catalog/catalog.hpp"
#include "catalog/lock.hpp"
#include "run/progress_clock.hpp"

namespace relight::detail {

/// What rank 0 tells of a job: its events, its status, its config and its log lines. No decision
/// is taken from them.
class Journal {
 public:
  Journal(DirectoryLock& lock, const RunOptions& options, int world_size);

  /// How the job was launched.
  [[nodiscard]] const Value::Map& provenance() const { return launch_; }

  /// Null until the job has started.
  [[nodiscard]] ProgressClock* clock() { return clock_ ? &*clock_ : nullptr; }

  void note_start(Value::Map outcome);
  void note_failed_start(const std::string& error) const;
  void note_resumed(const std::filesystem::path& path, const Summary& summary,
                    std::span<const Checkpoint> history);
  void note_fallback(const std::vector<std::string>& skipped,
                     const std::filesystem::path& path) const;
  void note_running(std::int64_t step) const;
  /// `ranking` is best first.
  void log_save(const Checkpoint& checkpoint, const SaveReport& report,
                const std::vector<const Checkpoint*>& ranking);
  void note_save(const Checkpoint& checkpoint, const SaveReport& report, double link_seconds) const;
  void note_failed_save(std::int64_t step, const std::string& error) const;
  void note_finish(std::int64_t step, bool done, std::string_view reason);
  /// Only warns if it fails.
  void append_quietly(std::string_view event, Value::Map fields) const;

 private:
  void append(std::string_view event, Value::Map fields) const;

  DirectoryLock& lock_;
  const RunOptions& options_;
  std::string launch_id_;
  Value::Map launch_;
  std::optional<ProgressClock> clock_;
  bool warned_of_missing_metric_ = false;
  /// Infinities that a run has from its first save on are taken to be there on purpose.
  NonFinite last_non_finite_{.nan = 0, .infinite = INT64_MAX};
};

}  // namespace relight::detail
