#pragma once

#include "base/failure.hpp"
#include "base/worker.hpp"
#include "checkpoint/save.hpp"
#include "checkpoint/staging.hpp"
#include "comm/agreement.hpp"

namespace relight::detail {

/// A Save that a worker thread finishes from a copy of the state. Its calls are for the thread
/// that began it.
class BackgroundSave {
 public:
  static PendingSave handle_of(std::shared_ptr<BackgroundSave> save, const Communicator& comm,
                               bool skipped);

  /// Null if there is none.
  static BackgroundSave* behind(const PendingSave& pending);

  BackgroundSave(std::filesystem::path path, std::unique_ptr<Save> save,
                 std::shared_ptr<Staging> staging);
  /// Abandons an unfinished save. Never communicates.
  ~BackgroundSave();
  BackgroundSave(const BackgroundSave&) = delete;
  BackgroundSave& operator=(const BackgroundSave&) = delete;

  /// Collective. Returns when all tensors but those that the fence covers may change.
  void begin(Group& group, const Background& background, const Stopwatch& since_call);

  /// Local. Returns when the late copies are made.
  void fence();
  /// Dooms the save if it still needs its fence.
  void miss_fence();
  /// Makes `wait` stand in for the fence, for an owner that calls `miss_fence` itself.
  void imply_fence() { fence_is_implied_ = true; }
  [[nodiscard]] bool doomed() const { return !objection_.empty(); }

  /// Helps the worker on, and tells whether it has done all that it can on this rank. Local.
  bool poll();
  /// Whether little but the commit is left. Local.
  bool has_written() {
    return worker_.holds([&] { return progress_ >= Progress::written; });
  }
  /// For a rank that is leaving. Closes the fence and writes the data, and then tells whether the
  /// commit follows in time. That needs the others' fences, and they may be waiting for this rank.
  bool ends_within(std::chrono::seconds patience);
  /// Collective. Gives the same result each time.
  SaveReport wait();
  [[nodiscard]] bool was_waited_for() const { return !group_; }
  [[nodiscard]] bool needs_others_than(const Group& group) const {
    return group_ && group_->size() != group.size();
  }
  /// After `wait`: the time that it did not spend waiting for the training to come by.
  [[nodiscard]] double busy_seconds() const { return report_.seconds - worker_.waited_seconds(); }

 private:
  enum class Progress { started, copied, arranged, overflow_written, written, done };

  void copy_on_devices(Group& group, const Background& background, Outcome& copied);
  void copy_now(const Staging::Copies& copies, bool overlapped);
  void copy_late(Outcome& copied);
  void write_and_commit(Group& group, bool overflow);
  void work(const Outcome& copied, bool overflow);
  void run_on_callers_thread(const std::function<void()>& job);
  void reach(Progress progress);
  void await(Progress progress);
  void close_fence_unless(bool (Staging::Copy::*has_changed)() const);
  void close_fence(std::string objection);

  std::filesystem::path path_;
  std::shared_ptr<Staging> staging_;
  std::unique_ptr<Group> group_;
  std::unique_ptr<Save> save_;
  std::vector<Staging::Copy> late_;
  std::vector<Staging::Copy> downloads_;
  Devices devices_;
  bool devices_are_copied_ = false;
  /// The name of a late copy that holds later bytes. The worker's, until all are copied.
  std::optional<std::string> torn_;
  /// Device memory stays allocated until its copies have run.
  std::vector<TensorView> device_memory_;
  bool fence_is_implied_ = false;
  double stall_seconds_ = 0;

  // Changed only through the worker's `announce`.
  Progress progress_ = Progress::started;
  bool fence_is_open_ = false;
  std::string objection_;

  // The worker's, until it is done.
  SaveReport report_;
  std::optional<Failure> failure_;

  Worker worker_;
};

}  // namespace relight::detail
