#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "catalog/control_files.hpp"

namespace relight::detail {

/// A file that cannot be resumed, and why.
struct Rejected {
  std::filesystem::path path{};
  std::string reason{};
};

inline constexpr const char* superseded_reason = "training went back to an earlier step";

/// What a run's directory holds, from the summaries of its files. Needs no lock.
struct Catalog {
  std::filesystem::path directory{};
  RunSettings settings{};
  /// The newest checkpoint's history, oldest first. Recovery checkpoints are among them.
  std::vector<Checkpoint> live{};
  /// Left behind by a later generation, and not yet in abandoned/.
  std::vector<Checkpoint> superseded{};
  /// Named like checkpoints, but without a summary that can be read.
  std::vector<Rejected> unreadable{};
  /// Checkpoints that are not this run's, or not under their own name. They are left alone.
  std::vector<Rejected> strays{};
  /// Named like checkpoints, but not to be examined: an I/O error, or a newer format.
  std::vector<Failure> inaccessible{};
  /// How many other names in `directory` end in `.h5`, beside the two links and the first two
  /// lists.
  std::size_t other_names = 0;

  /// For a reader. Throws as `require_access` does.
  static Catalog scan(const std::filesystem::path& directory);
  /// For a job, which may have been given another recovery root than that of `settings`. If it
  /// may `adopt`, the checkpoints decide the run's id.
  static Catalog scan(const std::filesystem::path& directory, const RunSettings& settings,
                      const std::filesystem::path& other_recovery_root, bool adopt);

  /// Throws if a file is inaccessible. An older one in its place would hide the mistake.
  void require_access() const;

  /// It replaces any under the same path.
  void add(Checkpoint checkpoint);

  /// The newest checkpoint's.
  [[nodiscard]] Policy policy() const;
  /// Whether the job that saved last was given this starting point, which then no longer applies.
  [[nodiscard]] bool has_started_from(const Start& start) const;
  /// What `start`, which is no file, may resume, in the order to try.
  [[nodiscard]] std::vector<const Checkpoint*> candidates(const Start& start,
                                                          const Ranking& ranking) const;
  [[nodiscard]] std::vector<Rejected> superseded_files() const;
  /// Tells whether this run could have given a file its name.
  [[nodiscard]] std::function<bool(const std::string&)> own_name_test() const;
  /// Files which show that the run has saved before, though none of them is live.
  [[nodiscard]] std::vector<Rejected> traces_of_checkpoints() const;

  /// The places for `damaged` or `abandoned` files. A recovery directory of its own has them too,
  /// since it may be on another disk.
  [[nodiscard]] std::vector<std::filesystem::path> side_directories(const char* name) const;
  /// Those of this run whose summaries can be read.
  [[nodiscard]] std::vector<Checkpoint> set_aside_in(const char* name) const;
};

}  // namespace relight::detail
