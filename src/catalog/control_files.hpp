#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "catalog/lock.hpp"
#include "catalog/record.hpp"
#include "relight/value.hpp"

// The small files of a run's directory. Each is versioned JSON, and is replaced atomically.
namespace relight::detail {

namespace in_run {
inline constexpr const char* last = "last.h5";
inline constexpr const char* best = "best.h5";
inline constexpr const char* recovery = "recovery";
inline constexpr const char* damaged = "damaged";
inline constexpr const char* abandoned = "abandoned";
inline constexpr const char* pins = "pins";
inline constexpr const char* requests = "requests";
inline constexpr const char* status = "status.json";
inline constexpr const char* events = "events.jsonl";
inline constexpr const char* config = "config.json";
inline constexpr const char* settings = "run.json";
inline constexpr const char* copies = "local-copies.json";
inline constexpr const char* progress = "relight-progress.json";
inline constexpr const char* lock = "lock";
}  // namespace in_run

inline constexpr int control_version = 1;

/// run.json: what is needed to find a run's checkpoints before any of them has been read.
struct RunSettings {
  std::string run_id{};
  std::string file_name{};
  /// Absolute. Empty for `recovery/`.
  std::filesystem::path recovery_root{};
  /// The run's own directory below that root, if it is not named by the run's id.
  std::string recovery_name{};

  /// Empty if there is no such file, or it is damaged: the checkpoints say nearly all of it again.
  /// A copy of a run gets another `recovery_name`, so that the two never share checkpoints.
  static RunSettings read(const std::filesystem::path& directory);
  void write(DirectoryLock& lock) const;

  [[nodiscard]] std::filesystem::path recovery_directory(const std::filesystem::path& run) const;
  bool operator==(const RunSettings&) const = default;
};

/// status.json: what a job wrapper needs in order to decide on a requeue.
struct RunStatus {
  /// New for each started job.
  std::string launch{};
  /// `running`, `continue` or `done`.
  std::string state{};
  std::string reason{};
  /// Of the latest checkpoint.
  std::int64_t step = 0;

  void write(DirectoryLock& lock) const;
};

// A request is a file in requests/. Making one needs no lock.
enum class Request { save, stop };
void request(const std::filesystem::path& directory, Request what);
/// False if it cannot tell.
bool is_requested(const std::filesystem::path& directory, Request what);
void withdraw(const std::filesystem::path& directory, Request what);

// A pin is a file in pins/, named by the checkpoint's id. Setting one needs no lock.
std::set<std::string> pinned_ids(const std::filesystem::path& directory);
bool is_pinned(const std::filesystem::path& directory, const Checkpoint& checkpoint);
/// Throws IoError if the checkpoint was deleted meanwhile.
void pin(const std::filesystem::path& directory, const Checkpoint& checkpoint);
/// False if it was not pinned.
bool unpin(const std::filesystem::path& directory, const Checkpoint& checkpoint);
/// Safe against a `pin` at the same moment. False if the checkpoint stays.
bool delete_unless_pinned(DirectoryLock& lock, const Checkpoint& checkpoint);

}  // namespace relight::detail

// events.jsonl: the run's history, for people. No checkpoint is ever chosen or deleted by it.
namespace relight::detail {

/// Only for a holder of the lock that has just confirmed it.
void append_event(const std::filesystem::path& directory, std::string_view event,
                  Value::Map fields);

struct History {
  /// Maps, each with an `event` and a `time`.
  Value::List events;
  /// As a kill in the middle of a write leaves them.
  std::size_t broken_lines = 0;
};

History read_history(const std::filesystem::path& directory);

}  // namespace relight::detail
