#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "catalog/backlog.hpp"
#include "catalog/catalog.hpp"
#include "catalog/lock.hpp"
#include "checkpoint/save.hpp"
#include "run/journal.hpp"

namespace relight::detail {

/// Rank 0's half of a Run: it holds the lock, and makes every decision about the directory.
/// Nothing here communicates.
class RunDirectory {
 public:
  RunDirectory(const std::filesystem::path& directory, const RunOptions& options, int world_size);

  Journal& journal() { return journal_; }
  DirectoryLock& lock() { return lock_; }
  /// While a job saves, it leaves out some of the older checkpoints.
  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  /// What the next checkpoint inherits from those before it.
  [[nodiscard]] const RunRecord& next_record() const { return next_; }

  /// The files to try, in order. None for a fresh start.
  std::vector<std::string> plan_resume(const Start& start);
  /// After that. False if the job that saved last has already left these out.
  bool plan_to_exclude(const std::vector<std::string>& patterns);
  /// The files that `plan_resume` could not even list.
  [[nodiscard]] const std::vector<Rejected>& unreadable() const { return catalog_.unreadable; }
  void resumed(const std::filesystem::path& path, const Summary& summary,
               const std::vector<Rejected>& damaged);
  void started_fresh();
  /// Whether the next save would move later checkpoints to abandoned/.
  [[nodiscard]] bool would_abandon() const;
  /// The metric of the best checkpoint in this job's history.
  [[nodiscard]] std::optional<double> best_metric() const;
  /// Tells of the start. If the disk is too full for that, it makes room and tries again.
  void note_start(const Value::Map& outcome);
  void note_failed_resume(const std::string& error);

  /// Throws UsageError unless the job has resumed, or there is nothing to resume.
  void require_resumed();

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
  void finished(std::int64_t step, bool done, std::string_view reason);

 private:
  enum class Readiness { unresumed, failed, ready };

  void rescan();
  /// Deletes what the job's policy lets go, after a look at what a user may have changed.
  void delete_expendable();
  /// The same, but it only warns of a failure.
  void make_room();
  /// Runs `write`, and if that fails, makes room and runs it again.
  void with_room(const std::function<void()>& write);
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
  /// What `catalog_` leaves out.
  Backlog backlog_;
  /// This job's. The catalog's are the last job's, until this one has saved.
  RunSettings settings_;
  Journal journal_;
  Readiness readiness_ = Readiness::unresumed;
  bool has_started_ = false;
  /// Of an earlier job, which do not continue what this one saves.
  bool may_have_others_copies_;

  /// That of the checkpoint that the job has last loaded or saved.
  std::int64_t step_ = 0;

  /// What carries over from save to save.
  RunRecord next_;
  // About the latest save.
  NonFinite non_finite_;
  bool is_committed_ = false;
  /// Whether it and its housekeeping went through.
  bool is_tidy_ = false;
};

/// What /meta/config holds.
Value config_document(const RunOptions& options);

}  // namespace relight::detail
