#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/worker.hpp"
#include "store/file.hpp"

// A file system's lock may be lost without notice, be known to one host only, or not exist. So the
// writer of a run also keeps a claim there, which needs nothing but atomic renames and deletes.
namespace relight::detail {

/// A file named `.writer-HOST-PROCESS-TOKEN.0` or `.1`. Its length changes every two seconds, to
/// show that the job lives. Another job takes over by deleting it.
class Claim {
 public:
  /// Throws IoError.
  explicit Claim(const std::filesystem::path& directory);
  /// Deletes the file, unless this is a forked child.
  ~Claim();
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  /// Renames the file to its other name, since no client answers a rename from its cache. Returns
  /// false if it has been deleted.
  bool renew();
  /// Whether the directory has another job's claim too.
  [[nodiscard]] bool is_contested() const;

 private:
  void beat();

  /// Its path without the last digit.
  std::filesystem::path stem_;
  int digit_ = 0;
  int process_;
  // The heartbeat's, while it runs.
  std::optional<File> file_;
  std::uint64_t beats_ = 0;
  std::optional<Ticker> heartbeat_;
};

/// Watches the claims of other jobs, and deletes those whose jobs are dead.
class OtherClaims {
 public:
  explicit OtherClaims(std::filesystem::path directory) : directory_(std::move(directory)) {}

  /// Looks again. `is_locked` says that the file system still grants the lock to another process.
  void evict_the_dead(bool is_locked);

  [[nodiscard]] bool remain() const { return !watched_.empty(); }
  /// Whether one that remains has changed while it was watched.
  [[nodiscard]] bool show_life() const;
  [[nodiscard]] bool any_was_evicted() const { return any_was_evicted_; }

 private:
  struct Watched {
    std::filesystem::path path{};
    std::uint64_t length = 0;
    Stopwatch silence{};
    bool has_changed = false;
  };

  std::filesystem::path directory_;
  /// By stem.
  std::map<std::filesystem::path, Watched> watched_;
  bool any_was_evicted_ = false;
};

}  // namespace relight::detail
