#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "checkpoint/stored_entries.hpp"
#include "comm/bits.hpp"
#include "state/walk.hpp"

namespace relight::detail {

/// What one rank has to do for a load, and what stands in its way. Nothing has changed yet.
struct LoadPlan {
  Targets targets;
  /// To run once the targets are verified, in this order.
  std::vector<std::function<void()>> checks;
  std::vector<std::function<void()>> changes;
  /// Last, since an object may draw numbers as it takes its state.
  std::vector<std::function<void()>> generator_changes;

  /// The numbers of stored entries.
  Bits asked;
  Bits remapped;
  std::vector<std::string> missing;
  std::vector<std::string> mismatches;
  std::vector<std::string> converted;
  std::vector<std::string> generators;
  std::vector<std::string> inexact_because;
  std::vector<std::string> overwritten_settings;
  bool has_same_streams = false;
  /// The tensors that are to be overwritten, and those that were declared but stay as they are.
  TextList filled;
  std::vector<std::string> kept;
  /// The sink's, which the changes may need.
  std::vector<std::shared_ptr<const void>> kept_alive;
};

/// Matches what the tracked objects declare with what the file holds.
class LoadSink final : public Sink {
 public:
  LoadSink(const Group& group, const OpenCheckpoint& checkpoint, const StoredEntries& entries,
           const OwnEntries& own, const LoadOptions& options, Exclusions& exclusions);

  LoadPlan take_plan();

  void tensor(DeclaredTensor&& tensor) override;
  std::optional<Value> value(const std::string& name, bool per_rank, Value&& current) override;
  void generator(const std::string& name, bool per_rank,
                 const std::shared_ptr<Generator>& generator) override;

  [[nodiscard]] bool loading() const override { return true; }
  bool excludes(const std::string& name) override { return exclusions_.leave_out(name); }
  bool holds(const std::string& name) override;
  std::optional<StoredTensor> stored(const std::string& name) override;
  std::string stored_alias(const std::string& name) override;
  const Value* stored_record(const std::string& name) override;
  std::vector<std::string> stored_names(const std::string& prefix) override;
  void on_loaded(std::function<void()>&& apply) override;
  void note_inexact(const std::string& reason) override;
  void note_overwritten_setting(const std::string& change) override {
    plan_.overwritten_settings.push_back(change);
  }
  void note_same_streams() override { plan_.has_same_streams = true; }

 private:
  /// Marks the entry as asked for, or as missing.
  std::optional<StoredEntry> ask_for(const std::string& name);
  void note_asked(const StoredEntry& entry);
  void note_absent(const std::string& name);
  void note_mismatch(const std::string& name, std::string_view in_file, std::string_view in_state);

  /// The saved rank whose row serves this one, and that row's document, which may be empty.
  [[nodiscard]] std::size_t row_for(const StoredEntry& entry) const;
  [[nodiscard]] const RankDocument& document_for(const StoredEntry& entry) const;
  [[nodiscard]] const Value* own_value(const std::string& name, const StoredEntry& entry) const;
  [[nodiscard]] std::optional<StoredTensor> own_tensor(const std::string& name,
                                                       const StoredEntry& entry) const;
  [[nodiscard]] const RankTensor* own_copy(const StoredEntry& entry, const Shard& shard) const;
  std::optional<Value> find_value(const std::string& name, const StoredEntry& entry);

  bool fill(DeclaredTensor& tensor, const StoredEntry& entry);
  void fill_shard(const std::string& name, const StoredEntry& entry, Shard shard);
  void fill_converted(const DeclaredTensor& tensor, const StoredEntry& entry, DType stored);
  void add_target(const std::string& name, Target target);
  void check_ties(const std::string& name, const void* memory, const StoredEntry& entry);
  [[nodiscard]] std::uint64_t fresh_seed(const std::string& name);

  std::size_t rank_;
  const OpenCheckpoint& checkpoint_;
  const StoredEntries& entries_;
  const OwnEntries& own_;
  const LoadOptions& options_;
  Exclusions& exclusions_;
  bool resized_;
  LoadPlan plan_;
  /// The storages that are filled, and for each its first target and under which name that came.
  TextSet storages_;
  std::vector<std::size_t> first_targets_;
  TextList first_names_;
  /// The storages that are filled from a copy of another type.
  std::unordered_set<std::string> converted_;
  /// Of steady tensors: the first name and address for each region, and the first row for each
  /// address.
  std::map<std::size_t, std::pair<std::string, const void*>> tied_in_file_;
  std::unordered_map<const void*, std::size_t> tied_here_;
  /// Those that the file lacks.
  std::vector<DeclaredTensor> lacking_;
  /// Of the tensors in the row that `stored_alias` was last asked about.
  std::pair<const void*, std::multiset<std::uint64_t>> row_offsets_;
  std::optional<std::uint64_t> file_seed_;
};

}  // namespace relight::detail
