#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "catalog/control_files.hpp"
#include "store/file.hpp"

// Where a run's time has gone, worked out from its events.
namespace relight::detail {

/// How far a job has come since it resumed, by rank 0's clock. While the job runs, this is in
/// relight-progress.json. It passes into the events when the job finishes, or when the next starts.
struct JobProgress {
  std::string launch{};
  std::int64_t step = 0;
  /// Seconds since 1970.
  double at = 0;
  /// Up to the end of that step.
  double training_seconds = 0;
  /// Those in which saves have held the training up.
  double saving_seconds = 0;

  [[nodiscard]] Value to_value() const;
  static JobProgress from_value(const Value& value);
  /// Nothing if the file is missing or half written.
  static std::optional<JobProgress> read(const std::filesystem::path& directory);
  /// Makes the file anew. A job that has lost the directory then writes only to a deleted one.
  static File create_file(const std::filesystem::path& directory);
  /// In place and without a sync, since it is written often and nothing is lost with it.
  void write(const File& file) const;
};

/// The time from one resume to the next, or to the job's end.
struct Stretch {
  /// When the process had started, and when it had resumed.
  double launched_at = 0;
  double resumed_at = 0;
  std::int64_t first_step = 0;
  bool is_from_local_copy = false;
  /// The last that is known of it.
  JobProgress end{};
  /// Its job finished, or resumed again by itself.
  bool has_ended_well = false;
  /// Later steps than this were given up.
  std::int64_t last_kept_step = INT64_MAX;
};

/// `latest` is that of the job which runs, or has died last.
std::vector<Stretch> list_stretches(const History& history,
                                    const std::optional<JobProgress>& latest);

/// In seconds, from the first resume on.
struct TimeAccount {
  double kept = 0;
  double redone = 0;
  double saving = 0;
  double restarting = 0;
  /// All the rest: in the queue, between jobs, and in a job that hung.
  double waiting = 0;

  explicit TimeAccount(const std::vector<Stretch>& stretches);
  [[nodiscard]] double total() const { return kept + redone + saving + restarting + waiting; }
};

}  // namespace relight::detail
