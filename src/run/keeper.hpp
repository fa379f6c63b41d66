#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/save.hpp"
#include "run/catalog.hpp"
#include "run/journal.hpp"
#include "run/lock.hpp"

namespace relight::detail {

/// Rank 0's half of a Run: it holds the lock, and makes every decision about the directory.
/// Nothing here communicates.
class Keeper {
 public:
  Keeper(const std::filesystem::path& directory, const RunOptions& options, int world_size);

  Journal& journal() { return journal_; }

  /// The files to try, in order. None for a fresh start.
  std::vector<std::string> plan_resume(const Start& start);
  /// The files that `plan_resume` could not even list.
  [[nodiscard]] const std::vector<Rejected>& unreadable() const { return catalog_.unreadable; }
  void resumed(const std::filesystem::path& path, const Summary& summary,
               const std::vector<Rejected>& damaged);
  void started_fresh();
  /// Whether the next save would move later checkpoints to abandoned/.
  [[nodiscard]] bool would_abandon() const;
  /// The metric of the best checkpoint in this job's history.
  [[nodiscard]] std::optional<double> best_metric() const;
  void note_failed_resume(const std::string& error);

  /// A save that is about to happen.
  struct Pending {
    Checkpoint checkpoint{};
    /// The best so far, if this save succeeds.
    std::optional<RankedCheckpoint> best{};
    /// Of the earlier save of this step, which this one replaces.
    std::optional<NonFinite> replaced{};
  };

  Pending prepare(std::int64_t step, std::int64_t epoch, SaveKind kind, const Metrics& metrics);
  /// Its hooks may run on another thread, and meanwhile nothing else here may be called.
  [[nodiscard]] SaveExtras extras(const Pending& pending);
  void note_failed_save(std::int64_t step, const std::string& error);

  /// Writes the last status, and takes back the requests that it answers.
  void finished(std::int64_t step, bool done, std::string_view reason) const;

 private:
  enum class Standing { unresumed, failed, ready };

  void rescan();
  void require_standing();
  void choose_lineage(const std::optional<RunRecord>& from, std::int64_t step);
  [[nodiscard]] std::vector<Checkpoint> own_history() const;
  [[nodiscard]] std::filesystem::path choose_path(const Checkpoint& checkpoint,
                                                  const std::vector<Checkpoint>& history) const;
  /// Where the file at `path` must go before a new checkpoint takes its name. Null if it need not.
  [[nodiscard]] const char* side_for(const std::filesystem::path& path) const;
  /// Links, retention, the status, the events and the log.
  void committed(const Pending& pending, const SaveReport& report);

  const RunOptions& options_;
  DirectoryLock lock_;
  Catalog catalog_;
  /// This job's. The catalog's are the last job's, until this one has saved.
  RunSettings settings_;
  Journal journal_;
  Standing standing_ = Standing::unresumed;
  bool has_started_ = false;

  /// What carries over from save to save.
  RunRecord next_;
  // About the latest save.
  NonFinite non_finite_;
  bool is_committed_ = false;
};

/// What /meta/config holds.
Value config_document(const RunOptions& options);

}  // namespace relight::detail
