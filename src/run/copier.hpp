#pragma once

#include "checkpoint/checkpointer.hpp"
#include "run/run_directory.hpp"
#include "run/schedule.hpp"
#include "tier/copy_writer.hpp"

namespace relight::detail {

/// Makes a Run's local copies, of which one may be in flight beside a save to the shared directory.
/// What goes wrong with them only gets a warning. It must not outlive `files`, and its calls are
/// collective but where they say otherwise.
class Copier {
 public:
  /// `files` is null but on rank 0.
  Copier(Group& group, const RunOptions& options, RunDirectory* files, const State& state,
         Schedule& schedule);

  /// Null if the hosts have no usable directory.
  [[nodiscard]] const Hosts* hosts() const { return hosts_ ? &*hosts_ : nullptr; }

  /// After a resume, or before a first step without one. Of the earlier copies, only the one that
  /// was loaded still counts.
  void restart(const std::optional<CopyLabel>& loaded);
  [[nodiscard]] bool has_restarted() const { return has_lease_; }
  /// Whether a scheduled save was due before the step of the copy, and is not durable. After a
  /// resume, only rank 0 knows.
  [[nodiscard]] bool owes_save() const { return owed_step_ > 0; }
  /// Local. A shared save of this step has ended well, and none is in flight.
  void note_durable(std::int64_t step);

  /// Local. Whether the ranks must hear from each other at the end of this step.
  [[nodiscard]] bool needs_votes(std::int64_t step) const {
    return is_on_ && (in_flight_ != nullptr || is_owed_ || schedule_.wants_copy(step, 0));
  }
  // As the Saver's. Both are local.
  void fence();
  Votes end_step();

  /// Starts a copy if one is due, or has been and had to wait. It comes before the step's shared
  /// save, and `is_saving` says whether an earlier one is in flight. It throws only what the
  /// program's own objects throw.
  void copy_if_due(const TrainState& train_state, Votes all, bool is_saving);
  void wait();
  /// When the shared directory has the newest state: frees the hosts' memory.
  void finish();

 private:
  void look_at_directory();
  void start(const TrainState& train_state);
  /// Call it while handling an Error.
  void bear_with_failure();
  void tell_size(const SaveReport& report);
  void clear_hosts(const std::string& kept = {});

  Group& group_;
  const RunOptions& options_;
  RunDirectory* files_;
  const State& state_;
  Schedule& schedule_;
  std::optional<Hosts> hosts_;
  bool is_on_ = false;
  bool has_lease_ = false;
  bool is_owed_ = false;
  /// That of a shared save under way that someone counts on. Else 0.
  std::int64_t promised_step_ = 0;
  /// That of the latest scheduled save, until one is durable. Else 0.
  std::int64_t owed_step_ = 0;
  bool has_warned_ = false;
  bool has_told_size_ = false;

  // Only on rank 0. A shared save in flight owns `files_`, so these are kept here.
  std::string lease_token_;
  RunRecord record_;
  HistoryPoint base_;
  std::int64_t base_nan_count_ = 0;
  Value config_;
  Value provenance_;

  Slots slots_;
  /// With a plan and staging memory of its own.
  Checkpointer checkpointer_;
  std::shared_ptr<BackgroundSave> in_flight_;
};

}  // namespace relight::detail
