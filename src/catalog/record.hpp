#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "format/file_reader.hpp"
#include "relight/run.hpp"
#include "store/directory.hpp"

// What each checkpoint says about its place in the run. All rules are worked out from these.
namespace relight::detail {

using Metrics = std::map<std::string, double>;

/// A metric and a direction that once ranked the checkpoints up to a step.
struct Ranking {
  std::string metric{};
  bool higher_is_better = false;
  std::int64_t last_step = INT64_MAX;
};

struct Policy {
  Keep keep{};
  std::vector<Ranking> former_rankings{};
  std::string file_name{};

  [[nodiscard]] Ranking ranking() const { return {keep.metric, keep.higher_is_better}; }
};

/// One history of training. Going back to an older checkpoint starts a new generation.
struct Lineage {
  struct Ancestor {
    std::int64_t generation = 0;
    std::int64_t last_step = 0;
  };

  std::int64_t generation = 0;
  std::vector<Ancestor> ancestors{};

  [[nodiscard]] bool includes(std::int64_t of_generation, std::int64_t step) const;
};

enum class SaveKind { scheduled, requested, stopped, final, recovery };
std::string_view name_of(SaveKind kind);

struct RunRecord {
  std::string run_id{};
  /// Stays when the step is saved again. Pins go by it.
  std::string id{};
  /// The file name that it was given.
  std::string name{};
  Lineage lineage{};
  /// Counts all saves, and orders those of one step.
  std::int64_t sequence = 0;
  /// Counts the scheduled saves up to this one.
  std::int64_t ordinal = 0;
  std::int64_t epoch = 0;
  SaveKind kind = SaveKind::scheduled;
  bool permanent = false;
  Metrics metrics{};
  Policy policy{};
  /// The starting point that the job was given.
  std::string start{};
  /// What it was to exclude when it resumed.
  std::vector<std::string> exclude{};

  [[nodiscard]] Value to_value() const;
  /// Nothing if no Run wrote the file at `path`. Throws DamagedError or IncompatibleError.
  static std::optional<RunRecord> of(const std::filesystem::path& path, const Summary& summary);
};

/// A checkpoint of a run, as its summary describes it.
struct Checkpoint {
  std::filesystem::path path{};
  std::uint64_t bytes = 0;
  Summary summary{};
  RunRecord record{};
  bool is_recovery = false;
  bool pinned = false;
  /// Of the file, from before its summary was read.
  FileStatus stamp{};

  /// Nothing if no Run wrote the file. Throws as FileReader does.
  static std::optional<Checkpoint> read(const std::filesystem::path& path);

  [[nodiscard]] std::int64_t step() const { return summary.step; }
  /// Never by name or time stamp.
  [[nodiscard]] auto order() const {
    return std::tuple(record.lineage.generation, step(), record.sequence);
  }
  [[nodiscard]] bool belongs_to(const Lineage& lineage) const {
    return lineage.includes(record.lineage.generation, step());
  }
};

}  // namespace relight::detail
