#pragma once

#include <filesystem>
#include <functional>

#include "base/clock.hpp"
#include "checkpoint/destination.hpp"
#include "store/directory.hpp"

namespace relight::detail {

/// What one save of a state leaves for the next.
struct SaveCache {
  std::shared_ptr<SavePlan> plan;
  /// The gaps that have been warned of.
  NameSet told_gaps;
  std::shared_ptr<bool> warned_of_preallocation = std::make_shared<bool>(false);
};

/// What a Run adds to a save. Only rank 0's matter, but for the last two.
struct SaveExtras {
  /// Null values are left out.
  Value run_summary{};
  Value config{};
  Value provenance{};
  /// Runs when the new file is whole and durable, just before it gets its name.
  std::function<void(NonFinite)> before_commit{};
  std::function<void(const SaveReport&)> after_commit{};
  /// Takes the mode that a background save would, so that the save that races a kill is no other
  /// than those before it.
  bool like_background = false;
  /// Takes the place of the file at the save's path, which then only serves in messages.
  std::function<std::unique_ptr<Destination>()> elsewhere{};
};

/// One save, phase by phase, in the order of the declarations. Each is collective, and ends with
/// the ranks in agreement. After the constructor, another thread and group may take over.
class Save {
 public:
  /// Has the state declare its entries.
  Save(Group& group, std::filesystem::path path, const State& state, SaveCache& cache,
       SaveOptions options, SaveExtras extras, bool in_background, const Stopwatch& since_call);

  /// Its tensors may be replaced with copies until `arrange`.
  Snapshot& snapshot() { return snapshot_; }
  [[nodiscard]] const SavePlan& plan() const { return *plan_; }
  [[nodiscard]] bool plan_is_new() const { return plan_is_new_; }
  /// Adds the time of `work` to the report.
  void phase(const char* name, const std::function<void()>& work);

  // Both are local, and take the numbers of a tensor in the snapshot and of its shard.
  /// Whether this rank may come to compare or to write it.
  [[nodiscard]] bool may_read(std::size_t tensor, std::size_t shard) const;
  /// Whether a background save writes it from this rank, if it is on a device. Before
  /// `compare_on_devices`, this goes by the saves before.
  [[nodiscard]] bool expects_to_write(std::size_t tensor, std::size_t shard) const;

  /// Part of `arrange`, unless it has come before.
  void compare_on_devices(Group& group);
  void arrange(Group& group, const Hdf5Thread& hdf5_thread);
  void open(Group& group);
  /// Writes the regions in which any rank has an urgent piece.
  void write_first(const std::function<bool(const Piece&)>& is_urgent);
  /// Writes all other regions, and syncs.
  void write_rest();
  SaveReport commit(Group& group);
  /// Local. Frees the disk of a failed save before this is destroyed.
  void discard_temporary() { destination_.reset(); }

 private:
  void describe(Group& group, const State& state, SaveCache& cache);
  NameSet compare_replicas(Group& group);
  void write(std::span<const Region> regions);

  Stopwatch stopwatch_;
  std::filesystem::path path_;
  SaveOptions options_;
  SaveExtras extras_;
  bool in_background_;
  SaveReport report_;

  Snapshot snapshot_;
  std::shared_ptr<SavePlan> plan_;
  bool plan_is_new_ = false;
  std::optional<NameSet> differing_on_devices_;
  std::unique_ptr<WritePlan> write_plan_;
  std::unique_ptr<Destination> destination_;
  Medium* file_ = nullptr;
  std::vector<Piece> pieces_;
  NonFinite non_finite_;
};

/// Has the state declare its entries, and warns of what it says that it leaves out. Collective.
Snapshot take_snapshot(Group& group, const State& state, bool compare_replicas, SaveCache& cache);

/// Throws UsageError for a path that could not name a file.
void check_file_path(const std::filesystem::path& path);

}  // namespace relight::detail
