#include "checkpoint/background_save.hpp"

#include <array>

#include "base/log.hpp"
#include "base/text.hpp"
#include "comm/agreement.hpp"
#include "state/tensor_bytes.hpp"

namespace relight {
namespace detail {

BackgroundSave::BackgroundSave(std::filesystem::path path, std::unique_ptr<Save> save,
                               std::shared_ptr<Staging> staging)
    : path_(std::move(path)), staging_(std::move(staging)), save_(std::move(save)) {}

/// Else the replicas there are compared now, since only those that are written get downloaded.
void BackgroundSave::copy_on_devices(Group& group, const Background& background, Outcome& copied) {
  Snapshot& snapshot = save_->snapshot();
  std::vector<Source> sources;
  copied.attempt([&] {
    sources = list_sources(snapshot, [&](std::size_t tensor, std::size_t shard) {
      const std::shared_ptr<Device>& device = snapshot.tensors[tensor].shards[shard].tensor.device;
      add_device(devices_, device);
      return device && save_->may_read(tensor, shard);
    });
  });
  // A first save waits for its download anyway, and the training may not have had its peak yet.
  const bool is_too_early = save_->plan_is_new();
  std::array<std::uint64_t, 2> on_any_rank = {devices_.size(), background.overlapped ? 0U : 1U};
  group.all_reduce(on_any_rank, Group::Reduction::max);
  const auto [has_devices, is_blocking] = on_any_rank;
  if (has_devices == 0 || is_blocking != 0) staging_->on_devices().release();
  if (has_devices == 0) return;
  devices_are_copied_ = is_blocking == 0 && !is_too_early &&
                        staging_->on_devices().reserve(group, sources, background.memory_bytes);
  if (devices_are_copied_) {
    copied.attempt([&] {
      save_->phase("copy", [&] { staging_->on_devices().copy(sources, device_memory_); });
    });
  } else {
    agreeing(group, [&](Group& ranks) { save_->compare_on_devices(ranks); });
  }
}

void BackgroundSave::begin(Group& group, const Background& background,
                           const Stopwatch& since_call) {
  Outcome copied;
  copy_on_devices(group, background, copied);
  Staging::Copies copies;
  on_all(group, [&] {
    try {
      Snapshot& snapshot = save_->snapshot();
      auto sources = list_sources(snapshot, [&](std::size_t tensor, std::size_t shard) {
        return snapshot.tensors[tensor].shards[shard].tensor.device
                   ? save_->expects_to_write(tensor, shard)
                   : save_->may_read(tensor, shard);
      });
      copies = staging_->assign(sources, devices_are_copied_, background);
      for (const Staging::Copy& copy : copies.now) {
        if (copy.live.device) device_memory_.push_back(copy.live);
      }
    } catch (const std::bad_alloc&) {
      throw IoError(
          "there is no memory for a copy of the state; lower the background's memory_bytes");
    }
  });
  const bool overflow = group.any(copies.overflow);
  // A new plan needs HDF5, and so this thread, which may not come back for a long time.
  Progress needed = save_->plan_is_new() ? Progress::arranged : Progress::started;
  if (overflow) needed = Progress::overflow_written;
  group_ = group.for_background(worker_);
  late_ = std::move(copies.late);
  downloads_ = std::move(copies.downloads);
  // On devices, the user's streams wait in its stead.
  fence_is_open_ = background.overlapped && (devices_.empty() || !late_.empty());

  copied.attempt([&] { save_->phase("copy", [&] { copy_now(copies, background.overlapped); }); });
  // The worker tells the other ranks of a failure, so that a fast rank need not wait here.
  worker_.start([this, overflow, copied, prefix = LogPrefix::current()]() mutable {
    const LogPrefix same_prefix(prefix);
    save_->phase("copy", [&] { copy_late(copied); });
    work(copied, overflow);
    reach(Progress::done);
  });
  await(needed);
  stall_seconds_ = since_call.seconds();
}

void BackgroundSave::copy_now(const Staging::Copies& copies, bool overlapped) {
  std::ranges::for_each(copies.now, &Staging::Copy::run);
  for (const std::shared_ptr<Device>& device : devices_are_copied_ ? Devices() : devices_) {
    const std::unique_ptr<Mark> mark = device->mark();
    overlapped ? mark->hold_users_stream() : mark->wait();
  }
  for (Staging::Copy& copy : late_) copy.crc = crc_of(copy.live);
}

void BackgroundSave::copy_late(Outcome& copied) {
  copied.attempt([&] { std::ranges::for_each(downloads_, &Staging::Copy::run); });
  for (const Staging::Copy& copy : late_) {
    copied.attempt([&] {
      worker_.throw_if_abandoned();
      copy.run();
      if (!torn_ && copy.is_torn()) torn_ = copy.name;
    });
  }
  reach(Progress::copied);
  // Also after a failure: what is queued must have run before the staging area can go.
  Outcome arrived;
  for (const std::shared_ptr<Device>& device : devices_)
    arrived.attempt([&] { device->mark()->wait(); });
  if (!copied.failed()) copied = arrived;
}

void BackgroundSave::write_and_commit(Group& group, bool overflow) {
  save_->arrange(group, std::bind_front(&BackgroundSave::run_on_callers_thread, this));
  reach(Progress::arranged);
  save_->open(group);
  if (overflow) {
    save_->write_first([&](const Piece& piece) {
      return piece.memory().device ? !devices_are_copied_ : !staging_->holds(piece.memory());
    });
  }
  reach(Progress::overflow_written);
  save_->write_rest();
  reach(Progress::written);
  worker_.wait_until([&] { return !fence_is_open_; });
  on_all(group, [&] {
    if (doomed()) throw UsageError(cat("did not save ", quote(path_), ": ", objection_));
  });
  report_ = save_->commit(group);
}

void BackgroundSave::work(const Outcome& copied, bool overflow) {
  try {
    copied.agree(*group_);
    agreeing(*group_, [&](Group& ranks) { write_and_commit(ranks, overflow); });
  } catch (const Abandoned&) {
    log_warning(
        cat("the background save of ", quote(path_), " was abandoned; call finish or wait"));
  } catch (const Error&) {
    failure_ = Failure::current();
  }
  save_->discard_temporary();
}

void BackgroundSave::run_on_callers_thread(const std::function<void()>& job) {
  std::exception_ptr error;
  worker_.delegate([&] {
    try {
      job();
    } catch (...) {
      error = std::current_exception();
    }
    return true;
  });
  if (error) std::rethrow_exception(error);
}

BackgroundSave::~BackgroundSave() {
  worker_.abandon();
  if (failure_ && group_ && group_->is_root())
    log_warning("nothing waited for a background save that failed: " + failure_->message);
}

void BackgroundSave::reach(Progress progress) {
  worker_.announce([&] { progress_ = progress; });
}

void BackgroundSave::await(Progress progress) {
  worker_.serve_until([&] { return progress_ >= progress; });
}

void BackgroundSave::close_fence(std::string objection) {
  late_.clear();
  worker_.announce([&] {
    objection_ = std::move(objection);
    fence_is_open_ = false;
  });
}

void BackgroundSave::fence() { close_fence_unless(&Staging::Copy::has_changed); }

void BackgroundSave::close_fence_unless(bool (Staging::Copy::*has_changed)() const) {
  if (!fence_is_open_) return;
  const Stopwatch stall;
  await(Progress::copied);
  std::string objection;
  try {
    const auto changed = std::ranges::find_if(late_, has_changed);
    if (changed != late_.end()) torn_ = changed->name;
    if (torn_) objection = *torn_ + " changed before the fence";
  } catch (const Error& error) {
    objection = error.what();
  }
  close_fence(std::move(objection));
  stall_seconds_ += stall.seconds();
}

void BackgroundSave::miss_fence() {
  if (!fence_is_open_) return;
  await(Progress::copied);
  close_fence("an overlapped save needs a call to fence() before the optimizer's step");
}

bool BackgroundSave::poll() {
  worker_.serve_briefly();
  return worker_.holds(
      [&] { return progress_ >= (fence_is_open_ ? Progress::written : Progress::done); });
}

bool BackgroundSave::ends_within(std::chrono::seconds patience) {
  if (!group_) return true;
  fence();
  await(Progress::written);
  return retry_for(patience, [&] { return poll(); });
}

BackgroundSave* BackgroundSave::behind(const PendingSave& pending) { return pending.save_.get(); }

SaveReport BackgroundSave::wait() {
  if (group_) {
    // The program has promised nothing, so what has no version is compared.
    fence_is_implied_ ? close_fence_unless(&Staging::Copy::differs) : miss_fence();
    await(Progress::done);
    save_.reset();
    device_memory_.clear();
    downloads_.clear();
    std::exchange(group_, nullptr)->close();
    report_.stall_seconds = stall_seconds_;
  }
  if (failure_) failure_->raise();
  return report_;
}

PendingSave BackgroundSave::handle_of(std::shared_ptr<BackgroundSave> save,
                                      const Communicator& comm, bool skipped) {
  PendingSave pending;
  pending.skipped_ = skipped;
  pending.save_ = std::move(save);
  pending.comm_ = comm;
  return pending;
}

}  // namespace detail

void PendingSave::fence() const {
  if (!save_) return;
  save_->fence();
  save_->poll();
}

bool PendingSave::ready() const {
  if (!save_ || save_->was_waited_for()) return true;
  return detail::with_group(comm_, detail::Call::Kind::ready,
                            [&](detail::Group& group) { return !group.any(!save_->poll()); });
}

std::optional<SaveReport> PendingSave::wait() const {
  if (!save_) return std::nullopt;
  const SaveReport report = detail::collectively([&] { return save_->wait(); });
  return skipped_ ? std::nullopt : std::optional(report);
}

}  // namespace relight
