#include "relight/run.hpp"

#include "base/directory.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "comm/agreement.hpp"
#include "io/shared_file.hpp"
#include "run/resume.hpp"
#include "run/schedule.hpp"
#include "state/names.hpp"
#include "state/walk.hpp"

namespace relight {

using detail::SaveKind;

class Run::Impl {
 public:
  Impl(const Communicator& comm, const std::filesystem::path& directory, RunOptions options)
      : options_(std::move(options)), off_(directory.empty()), group_(detail::Group::open(comm)) {
    detail::StateAccess::tracked(state).push_back(
        {detail::cat(detail::reserved_name, ".train_state"), {}, [this](const Entry& entry) {
           entry.track(train_state);
         }});
    train_state.world_size = comm.size();
    try {
      detail::collectively([&] { open(directory); });
    } catch (const Error&) {
      group_->close();
      throw;
    }
  }

  ResumeReport resume(const ResumeOptions& options) {
    const detail::LogPrefix prefix = log_prefix();
    ResumeReport report =
        resume_run(group(), keeper_.get(), state, options_, options, step > 0, overwritten_);
    reported.clear();
    has_stepped_ = false;
    train_state.global_step = step = report.step;
    start_step();
    is_saved_ = report.resumed && is_own_regular_file(report);
    stopping_ = false;
    schedule_.note_save(SaveKind::scheduled);
    return report;
  }

  StepResult end_step() {
    const std::optional<SaveKind> due = schedule_.due(group(), step + 1);
    ++step;
    has_stepped_ = true;
    start_step();
    take_reported();
    update_train_state();
    stopping_ = step == options_.stop_at_step;
    scheduled_save_is_owed_ = due == SaveKind::scheduled;
    return {stopping_, due ? save(*due) : std::nullopt};
  }

  std::optional<Saved> save(SaveKind kind) {
    detail::Group& ranks = group();
    if (off_) return std::nullopt;
    const detail::LogPrefix prefix = log_prefix();
    // So that trying again after a failure does not shift the count for promotion.
    if (scheduled_save_is_owed_) kind = SaveKind::scheduled;
    take_reported();
    update_train_state();

    detail::Keeper::Pending pending;
    Saved saved = unpack_plan(detail::from_root(ranks, [&] {
      pending = keeper_->prepare(step, train_state.epoch, kind, metrics_);
      return pack_plan(pending);
    }));
    train_state.best_metric =
        saved.best ? std::optional(saved.best->metric) : train_state.best_metric;
    try {
      saved.file = save_file(ranks, saved.file.path, state,
                             {options_.io, step, options_.compare_replicas, options_.tuning},
                             keeper_ ? keeper_->extras(pending) : detail::SaveExtras());
    } catch (const Error& error) {
      if (keeper_) keeper_->note_failed_save(step, error.what());
      throw;
    }
    scheduled_save_is_owed_ = false;
    schedule_.note_save(kind);
    detail::on_root(ranks, [&] {
      try {
        keeper_->committed(pending, saved.file);
      } catch (...) {
        detail::rethrow_with(detail::cat("step ", step, " is saved, but tidying up failed"));
      }
    });
    is_saved_ = kind != SaveKind::recovery;
    has_unsaved_metric_ = false;
    return saved;
  }

  int finish() {
    take_reported();
    detail::Group& ranks = group();
    if (ranks.any(ranks.is_root() && wants_last_save())) {
      save(stopping_ ? SaveKind::stopped : SaveKind::final);
    }
    keeper_.reset();
    // No rank returns before the lock is free, so that any of them may start the next job.
    group_->any(false);
    std::exchange(group_, nullptr)->close();
    return stopping_ ? requeue_status : 0;
  }

  State state;
  TrainState train_state;
  std::int64_t step = 0;
  const Sampler* sampler = nullptr;
  /// Not yet given to a step.
  detail::Metrics reported;

 private:
  void open(const std::filesystem::path& directory) {
    const detail::LogPrefix prefix = log_prefix();
    detail::on_all(*group_, [&] {
      detail::check_run_options(options_);
      check_io_options(*group_, options_.io, options_.tuning);
    });
    require_same(*group_, detail::encode_for_agreement(options_) + directory.native(),
                 "directory and schedule to a Run");
    detail::on_root(*group_, [&] {
      if (off_) return;
      // The job may change its working directory.
      directory_ = std::filesystem::absolute(directory);
      keeper_ = std::make_unique<detail::Keeper>(directory_, options_, group_->size());
    });
  }

  detail::Group& group() {
    if (!group_) throw UsageError("the run has finished");
    return *group_;
  }

  [[nodiscard]] detail::LogPrefix log_prefix() const {
    return detail::LogPrefix(options_.trial.empty() ? "" : "trial " + options_.trial + ": ");
  }

  /// Else a run that has nothing left to do would end without a checkpoint in its directory.
  [[nodiscard]] bool is_own_regular_file(const ResumeReport& report) const {
    std::error_code ignored;
    return !group_->is_root() ||
           (report.load && std::filesystem::equivalent(detail::directory_of(report.load->path),
                                                       directory_, ignored));
  }

  /// Only on rank 0.
  [[nodiscard]] bool wants_last_save() const {
    if (has_stepped_ || !keeper_ || !keeper_->would_abandon())
      return !is_saved_ || has_unsaved_metric_;
    // A job that went back only to evaluate.
    if (has_unsaved_metric_) {
      detail::log_warning("the metrics are not saved, since that would abandon later checkpoints");
    }
    return false;
  }

  void start_step() {
    metrics_.clear();
    is_saved_ = false;
    has_unsaved_metric_ = false;
    scheduled_save_is_owed_ = false;
  }

  void take_reported() {
    for (const auto& [name, value] : std::exchange(reported, {})) {
      metrics_[name] = value;
      has_unsaved_metric_ = true;
    }
  }

  void update_train_state() {
    train_state.global_step = step;
    train_state.world_size = group_->size();
    if (sampler == nullptr) return;
    const Sampler::Position position = sampler->position();
    train_state.epoch = position.epoch;
    train_state.next_iteration = position.batches;
    train_state.samples_seen = position.samples_seen;
    const auto batch = static_cast<std::int64_t>(sampler->options().global_batch);
    train_state.batch_size_per_rank = (batch + group_->size() - 1) / group_->size();
  }

  static std::string pack_plan(const detail::Keeper::Pending& pending) {
    detail::Packer out;
    out.put(pending.checkpoint.path.native()).put(pending.checkpoint.record.permanent);
    if (pending.best)
      out.put(pending.best->step).put(pending.best->metric).put(pending.best->path.native());
    return out.take();
  }

  static Saved unpack_plan(const std::string& packed) {
    detail::Unpacker in(packed);
    Saved saved{{in.get_text()}, in.get<bool>()};
    if (!in.done()) saved.best = {in.get<std::int64_t>(), in.get<double>(), in.get_text()};
    return saved;
  }

  RunOptions options_;
  bool off_;
  std::unique_ptr<detail::Group> group_;
  // Only on rank 0.
  std::filesystem::path directory_;
  std::unique_ptr<detail::Keeper> keeper_;
  detail::Schedule schedule_{options_};
  std::set<std::string> overwritten_;

  // About the current step.
  detail::Metrics metrics_;
  bool is_saved_ = false;
  bool has_unsaved_metric_ = false;
  bool scheduled_save_is_owed_ = false;
  bool stopping_ = false;
  /// Since the last resume.
  bool has_stepped_ = false;
};

Run::Run(const Communicator& comm, const std::filesystem::path& directory, RunOptions options)
    : impl_(std::make_unique<Impl>(comm, directory, std::move(options))) {}

Run::~Run() = default;

ResumeReport Run::resume(const ResumeOptions& options) {
  return detail::collectively([&] { return impl_->resume(options); });
}
void Run::report(const std::string& metric, double value) { impl_->reported[metric] = value; }
StepResult Run::end_step() {
  return detail::collectively([&] { return impl_->end_step(); });
}
std::optional<Saved> Run::save() {
  return detail::collectively([&] { return impl_->save(SaveKind::requested); });
}
int Run::finish() {
  return detail::collectively([&] { return impl_->finish(); });
}

std::int64_t Run::step() const { return impl_->step; }
State& Run::state() { return impl_->state; }
TrainState& Run::train_state() { return impl_->train_state; }

void Run::follow(const Sampler& sampler) {
  if (impl_->sampler == nullptr) impl_->sampler = &sampler;
}

}  // namespace relight
