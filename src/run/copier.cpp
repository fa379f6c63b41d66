#include "run/copier.hpp"

#include "base/hash.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "catalog/name_template.hpp"
#include "comm/agreement.hpp"
#include "tier/inventory.hpp"

namespace relight::detail {

Copier::Copier(Group& group, const RunOptions& options, RunDirectory* files, const State& state,
               Schedule& schedule)
    : group_(group), options_(options), files_(files), state_(state), schedule_(schedule) {
  const std::string name =
      from_root(group, [&] { return name_on_hosts(files_->catalog().directory); });
  std::filesystem::path directory;
  try {
    on_all(group, [&] {
      directory = std::filesystem::absolute(options.local.directory) / name;
      try {
        make_directories(directory_of(directory));
        store_of(directory)->make_private_directory(directory);
      } catch (const IoError&) {
        rethrow_with(host_name());
      }
    });
    hosts_ = Hosts::find(group, directory);
    is_on_ = true;
  } catch (const IoError&) {
    store_of(directory)->remove_empty_directory(directory);
    bear_with_failure();
  }
}

void Copier::restart(const std::optional<CopyLabel>& loaded) {
  const std::string inherited_id = loaded ? loaded->id : "";
  is_owed_ = has_lease_ = false;
  // The lease comes first, so that no copy which it names is ever missing by this job's doing.
  on_root(group_, [&] {
    files_->require_resumed();
    lease_token_ = unique_token();
    if (!hosts_) {
      CopyLease::revoke(files_->lock());
      return;
    }
    CopyLease{lease_token_, inherited_id, hosts_->directory,
              status_of(files_->catalog().directory).inode, newest_point(files_->catalog())}
        .write(files_->lock());
    config_ = config_document(options_);
    provenance_ = files_->journal().provenance();
  });
  has_lease_ = true;
  look_at_directory();
  owed_step_ = 0;
  if (loaded && files_ != nullptr && loaded->owed_step > 0 &&
      base_ < HistoryPoint(loaded->generation, loaded->owed_step)) {
    owed_step_ = loaded->owed_step;
    log_warning(cat("the last job died before step ", owed_step_,
                    " had reached the shared directory, so a later step is saved in its place"));
  }
  slots_.whole = inherited_id;
  try {
    on_all(group_, [&] {
      if (hosts_ && hosts_->is_first) clear_host(hosts_->directory, inherited_id);
    });
  } catch (const IoError&) {
    bear_with_failure();
  }
}

void Copier::look_at_directory() {
  if (files_ == nullptr) return;
  record_ = files_->next_record();
  base_ = newest_point(files_->catalog());
  const std::vector<Checkpoint>& live = files_->catalog().live;
  base_nan_count_ = live.empty() ? 0 : live.back().summary.non_finite().nan;
}

void Copier::note_durable(std::int64_t step) {
  look_at_directory();
  if (step >= owed_step_) owed_step_ = 0;
  if (step >= promised_step_) promised_step_ = 0;
  if (is_on_ || std::exchange(slots_.whole, {}).empty()) return;
  try {
    if (hosts_ && hosts_->is_first) leave_host(hosts_->directory);
  } catch (const IoError& error) {
    log_warning(error.what());
  }
}

void Copier::fence() {
  if (!in_flight_) return;
  in_flight_->fence();
  in_flight_->poll();
}

Votes Copier::end_step() {
  if (!in_flight_) return 0;
  in_flight_->miss_fence();
  // An overlapped copy commits only after the fence, and waiting for that is cheaper than a gap.
  return in_flight_->poll() || in_flight_->has_written() ? 0 : vote::still_copying;
}

void Copier::copy_if_due(const TrainState& train_state, Votes all, bool is_saving) {
  const std::int64_t step = train_state.global_step;
  if (schedule_.due(step, all, false) == SaveKind::scheduled) owed_step_ = step;
  // A resume from a later copy would go past that step, and it would never be saved.
  if (!is_saving) promised_step_ = 0;
  if (schedule_.is_promised(step, all)) promised_step_ = step;
  if (schedule_.wants_copy(step, all)) {
    is_owed_ = is_on_;
    schedule_.note_copy();
  }
  if ((all & vote::still_copying) != 0) return;
  wait();
  if (promised_step_ > 0 || !std::exchange(is_owed_, false)) return;
  try {
    start(train_state);
  } catch (const CallbackError&) {
    throw;
  } catch (const Error&) {
    bear_with_failure();
  }
}

void Copier::start(const TrainState& train_state) {
  const CopyLabel label{unique_token(),
                        record_.run_id,
                        lease_token_,
                        record_.lineage.generation,
                        train_state.global_step,
                        base_,
                        record_.start,
                        record_.exclude,
                        owed_step_,
                        schedule_.seconds_since_scheduled()};
  // As it is, `relight drain` can put it among the run's recovery checkpoints.
  RunRecord record = record_;
  record.id = label.id;
  record.name = NameTemplate::standard().name(label.step, 0);
  record.kind = SaveKind::recovery;
  record.epoch = train_state.epoch;
  ++record.sequence;
  const SaveOptions save{Io::direct, label.step, options_.compare_replicas, options_.tuning};
  SaveExtras extras{
      .run_summary = record.to_value(),
      .config = config_,
      .provenance = provenance_,
      .elsewhere = [this, label] { return copy_destination(*hosts_, slots_, label); }};
  // Else every restart would resume a passing fault, which the last checkpoint is free of.
  extras.before_commit = [known = base_nan_count_, step = label.step](NonFinite found) {
    if (found.nan > known)
      throw UsageError(cat("step ", step, " has NaN in more tensors than the last checkpoint"));
  };
  in_flight_ = checkpointer_.start(group_, cat("local copy of step ", label.step), state_, save,
                                   options_.background.value_or(Background()), extras);
  in_flight_->imply_fence();
}

void Copier::wait() {
  if (!in_flight_) return;
  try {
    tell_size(std::exchange(in_flight_, nullptr)->wait());
  } catch (const Error&) {
    bear_with_failure();
  }
}

void Copier::tell_size(const SaveReport& report) {
  if (std::exchange(has_told_size_, true) || !group_.is_root() || !hosts_) return;
  log_info(cat("local copies of ", format_bytes(report.file_bytes), " take ",
               format_fixed(report.seconds, 3), " s, and up to ", format_bytes(2 * slots_.bytes),
               " in ", quote(directory_of(hosts_->directory)), " on ",
               hosts_->count() == 1 ? "the one host" : cat("each of ", hosts_->count(), " hosts")));
}

void Copier::bear_with_failure() {
  const Failure failure = Failure::current();
  // The state may be fit to save at other steps.
  if (failure.kind == Failure::Kind::usage) {
    if (!std::exchange(has_warned_, true) && group_.is_root())
      log_warning("a local copy was left out: " + failure.message);
    return;
  }
  if (group_.is_root()) log_warning(cat("going on without local copies: ", failure.message));
  is_on_ = is_owed_ = false;
  checkpointer_ = {};
  // The last whole copy stays until a shared save has passed it.
  clear_hosts(slots_.whole);
}

void Copier::clear_hosts(const std::string& kept) {
  try {
    on_all(group_, [&] {
      if (hosts_ && hosts_->is_first) leave_host(hosts_->directory, kept);
    });
  } catch (const IoError& error) {
    if (group_.is_root()) log_warning(error.what());
  }
}

void Copier::finish() {
  wait();
  // A job that never resumed has no say over an earlier one's copies.
  if (!has_lease_) {
    if (hosts_) store_of(hosts_->directory)->remove_empty_directory(hosts_->directory);
    return;
  }
  on_root(group_, [&] { CopyLease::revoke(files_->lock()); });
  clear_hosts();
}

}  // namespace relight::detail
