#include "relight/run.hpp"

#include <array>

#include "base/host.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "catalog/start.hpp"
#include "comm/agreement.hpp"
#include "comm/shuffle.hpp"
#include "run/auto_interval.hpp"
#include "run/checked_run.hpp"
#include "run/copier.hpp"
#include "run/interruptions.hpp"
#include "run/resume.hpp"
#include "run/saver.hpp"
#include "run/schedule.hpp"
#include "state/names.hpp"
#include "state/walk.hpp"
#include "store/directory.hpp"
#include "transfer/settings.hpp"

namespace relight {

using Kind = detail::Call::Kind;
using Saving = detail::ProgressClock::Saving;
using detail::SaveKind;
using detail::Votes;
namespace vote = detail::vote;

namespace detail {

/// Why a job ends. A later one takes precedence.
enum class Ending { finished, stop_at_step, time_limit, request_stop, signal, requested };
constexpr std::array ending_names = {"finished",     "stop_at_step", "time_limit",
                                     "request_stop", "signal",       "requested"};

}  // namespace detail

using detail::Ending;

namespace {

Ending ending_of(Votes all) {
  if ((all & vote::stop_request) != 0) return Ending::requested;
  if ((all & vote::stop_signal) != 0) return Ending::signal;
  if ((all & vote::stop_call) != 0) return Ending::request_stop;
  return (all & vote::time_limit) != 0 ? Ending::time_limit : Ending::finished;
}

}  // namespace

class Run::Impl {
 public:
  Impl(const Communicator& comm, std::filesystem::path directory, RunOptions options)
      : options_(std::move(options)),
        check_(detail::CheckedRun::if_asked(directory, options_)),
        off_(directory.empty()),
        group_(detail::Group::open(comm, {Kind::new_run})) {
    detail::StateAccess::launch(state) = std::make_shared<detail::Launch>();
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

  ResumeReport resume(ResumeOptions options) {
    const detail::LogPrefix prefix = log_prefix();
    group().enter({Kind::resume, step});
    wait_for_save();
    if (copier_) copier_->wait();
    interruptions_->renew_handlers();
    if (check_ && !detail::is_file(options.from)) options.from = Start::latest();
    // A job that goes back while it runs wants to be rid of its last steps.
    const detail::Hosts* hosts = copier_ && !has_stepped_ ? copier_->hosts() : nullptr;
    auto [report, copy] = detail::resume_run(
        {group(), files_.get(), state, options_, hosts, step > 0, overwritten_}, options);
    improvements_.forget_steps();
    if (files_) improvements_.note_best_saved(files_->best_metric());
    reported.clear();
    has_stepped_ = false;
    is_fresh_ = !report.resumed;
    is_from_copy_ = report.local;
    train_state.global_step = step = report.step;
    start_step();
    is_saved_ = report.resumed && !report.local && is_own_regular_file(report);
    schedule_.note_save(SaveKind::scheduled);
    // A job that goes back may only want to evaluate, so earlier copies count until it has stepped.
    if (copier_ && (copy || options.from == Start::latest() || copier_->has_restarted()))
      copier_->restart(copy);
    if (copier_ && copy) schedule_.carry_over(copy->seconds_since_scheduled, copier_->owes_save());
    // A local copy says nothing about the time that a save will need.
    if (report.load && !copy) interruptions_->note_load(report.load->seconds);
    interruptions_->begin_step();
    return report;
  }

  void fence() {
    const Saving saving(clock());
    if (saver_) saver_->fence();
    if (copier_) copier_->fence();
  }

  void set_step(std::int64_t first) {
    if (!is_fresh_ || first < 0)
      throw UsageError("the step can be set only right after a fresh start, and to 0 or more");
    train_state.global_step = step = first;
  }

  StepResult end_step(bool save) {
    const Votes all = vote_on_step(step + 1, save);
    is_fresh_ = false;
    ++step;
    const bool is_first = !std::exchange(has_stepped_, true);
    start_step();
    take_reported();
    update_train_state();
    if (step == options_.stop_at_step || (check_ && check_->count_step()))
      note_ending(Ending::stop_at_step);
    note_ending(ending_of(all));

    StepResult result{.stop = ending_ != Ending::finished};
    interruptions_->acknowledge(all);
    if (clock() != nullptr) clock()->end_step(step);
    if (!off_) result.saved = copy_and_save_if_due(all, is_first);
    if (check_) check_->exit_if_done(group());
    interruptions_->begin_step();
    return result;
  }

  void request_stop() { interruptions_->request_stop(); }

  bool stop_requested() {
    group().enter({Kind::stop_requested, step});
    note_ending(ending_of(count_votes(group(), interruptions_->votes(/*is_saving=*/false))));
    return ending_ > Ending::stop_at_step;
  }

  std::optional<Saved> save() {
    group().enter({Kind::run_save, step});
    if (off_) return std::nullopt;
    const Saving saving(clock());
    wait_for_save();
    return save_now(SaveKind::requested);
  }

  int finish() {
    detail::Group& ranks = group();
    ranks.enter({Kind::finish, step});
    take_reported();
    const bool stopping = ending_ != Ending::finished;
    const bool done = !stopping || ending_ == Ending::requested;
    if (!off_) {
      if (clock() != nullptr) clock()->end_step(step);
      {
        const Saving saving(clock());
        wait_and_save_last([&] {
          if (ranks.any(ranks.is_root() && wants_last_save()))
            save_now(stopping ? SaveKind::stopped : SaveKind::final);
        });
        if (copier_) copier_->finish();
      }
      detail::on_root(ranks, [&] { files_->finished(step, done, ending_name()); });
    }
    // A signal that came too late for this run is left for the next.
    if (stopping) interruptions_->acknowledge(vote::stop_signal);
    saver_.reset();
    copier_.reset();
    auto_interval_.reset();
    detail::Checkpointer::of(state).free_staging();
    files_.reset();
    check_.reset();
    // No rank returns before the lock is free, so that any of them may start the next job.
    group_->any(false);
    std::exchange(group_, nullptr)->close();
    return done ? 0 : requeue_status;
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
    detail::on_all(*group_, [&] { detail::check_run_options(options_); });
    settle_io_options(*group_, options_.io, options_.tuning, options_.background.has_value());
    require_same(*group_, detail::encode_for_agreement(options_) + directory.native(),
                 "directory and schedule to a Run");
    const bool keeps = group_->is_root() && !off_;
    detail::on_all(*group_, [&] {
      // The job may change its working directory.
      if (keeps) directory_ = std::filesystem::absolute(directory);
      interruptions_ = std::make_unique<detail::Interruptions>(options_, directory_);
      if (keeps)
        files_ = std::make_unique<detail::RunDirectory>(directory_, options_, group_->size());
    });
    saver_ = std::make_unique<detail::Saver>(*group_, options_, files_.get(), state, train_state,
                                             improvements_);
    if (!off_ && detail::makes_copies(options_))
      copier_ = std::make_unique<detail::Copier>(*group_, options_, files_.get(), state, schedule_);
    if (options_.save_every.automatic) {
      host_count_ = place_on_host(*group_, detail::host_identity()).rank == 0 ? 1 : 0;
      group_->all_reduce({&host_count_, 1}, detail::Group::Reduction::sum);
    }
    if (check_) check_->open(*group_, directory_);
    interruptions_->begin_step();
  }

  Votes vote_on_step(std::int64_t next, bool save) {
    detail::Group& ranks = group();
    Votes own = saver_->end_step();
    own |= interruptions_->end_step(/*is_saving=*/(own & vote::still_saving) != 0);
    if (files_) own |= schedule_.votes(automatic_seconds());
    if (copier_) own |= copier_->end_step();
    if (files_ && options_.save_on_improvement && improvements_.would_be_best(reported))
      own |= vote::improved;
    if (save) own |= vote::scheduled_time;
    const bool is_due = save || schedule_.due(next, 0, next == options_.stop_at_step).has_value();
    return cast_votes(ranks, next, own,
                      is_due || saver_->in_flight() || options_.save_on_improvement ||
                          (copier_ && copier_->needs_votes(next)));
  }

  /// Only on rank 0. Until a save has been timed, one is due.
  std::optional<double> automatic_seconds() {
    if (!options_.save_every.automatic) return std::nullopt;
    // A save in flight owns the journal.
    if (!auto_interval_ && !saver_->in_flight()) {
      const detail::LogPrefix prefix = log_prefix();
      auto_interval_.emplace(options_, files_->journal(), directory_, host_count_);
    }
    if (auto_interval_ && auto_interval_->seconds()) return auto_interval_->seconds();
    return saver_->in_flight() ? std::nullopt : std::optional(0.0);
  }

  /// Null but on rank 0, and before the job has started.
  detail::ProgressClock* clock() { return files_ ? files_->journal().clock() : nullptr; }

  /// The copy comes first, since the save may take long.
  std::optional<Saved> copy_and_save_if_due(Votes all, bool is_first) {
    if (copier_ && !copier_->has_restarted()) copier_->restart(std::nullopt);
    const Saving saving(clock());
    try {
      const detail::LogPrefix prefix = log_prefix();
      if (copier_ && ending_ == Ending::finished)
        copier_->copy_if_due(train_state, all, saver_->in_flight());
    } catch (const CallbackError&) {
      save_if_due(all);
      throw;
    }
    std::optional<Saved> saved = save_if_due(all);
    if (is_first && !is_saved_) warn_if_unsavable();
    return saved;
  }

  void note_durable(const Saved& saved, double busy_seconds) {
    interruptions_->note_save(busy_seconds);
    if (copier_) copier_->note_durable(saved.file.step);
    const detail::LogPrefix prefix = log_prefix();
    if (auto_interval_) auto_interval_->note_save(saved.file.stall_seconds, busy_seconds);
  }

  /// Much state, such as an optimizer's, exists only after the first step. It is no error yet,
  /// since the state may be fit to save at the steps that are saved.
  void warn_if_unsavable() {
    if (saver_->in_flight()) return;
    const detail::LogPrefix prefix = log_prefix();
    try {
      detail::Checkpointer::of(state).rehearse(group(), state);
    } catch (const Error& error) {
      if (group_->is_root()) detail::log_warning(detail::cat("a save would fail: ", error.what()));
    }
  }

  void note_ending(Ending ending) {
    if (ending <= ending_) return;
    ending_ = ending;
    stop_save_is_owed_ = true;
    const detail::LogPrefix prefix = log_prefix();
    if (group_->is_root()) detail::log_info(detail::cat("stopping (", ending_name(), ")"));
  }

  [[nodiscard]] const char* ending_name() const {
    return detail::ending_names.at(static_cast<std::size_t>(ending_));
  }

  std::optional<Saved> save_if_due(Votes all) {
    const bool stopping = std::exchange(stop_save_is_owed_, false);
    const std::optional<SaveKind> due = schedule_.due(step, all, stopping);
    scheduled_save_is_owed_ = due == SaveKind::scheduled;
    const bool busy = (all & vote::still_saving) != 0 && (all & vote::save_is_doomed) == 0;
    if (!due) return busy ? std::nullopt : wait_for_save();

    std::optional<Saved> saved;
    if (stopping || !options_.background) {
      wait_and_save_last([&] { saved = save_now(*due); });
      return saved;
    }
    const Background background = *options_.background;
    const detail::LogPrefix prefix = log_prefix();
    if (busy && background.when_busy == WhenBusy::skip && !schedule_.is_promised(step, all)) {
      // A save that is due by time stays due.
      if (group_->is_root() && schedule_.due(step, 0, false)) {
        detail::log_warning(
            detail::cat("step ", step, " is not saved: the save before is not done"));
      }
      return std::nullopt;
    }
    try {
      saved = wait_for_save();
    } catch (const Error&) {
      if (schedule_.is_promised(step, all)) save_now(*due);
      throw;
    }
    saver_->start(*due, metrics_, background);
    note_saved(*due);
    return saved;
  }

  std::optional<Saved> wait_for_save() {
    if (!saver_ || !saver_->in_flight()) return std::nullopt;
    const bool was_saved = std::exchange(is_saved_, false);
    std::optional<Saved> saved = saver_->wait();
    is_saved_ = was_saved;
    if (saved) note_durable(*saved, saver_->busy_seconds());
    return saved;
  }

  /// The job will not go on after this, so an earlier failure is thrown only after `save_last`.
  void wait_and_save_last(const std::function<void()>& save_last) {
    try {
      wait_for_save();
    } catch (const Error&) {
      save_last();
      throw;
    }
    save_last();
  }

  Saved save_now(SaveKind kind) {
    const detail::LogPrefix prefix = log_prefix();
    // So that trying again after a failure does not shift the count for promotion.
    if (scheduled_save_is_owed_) kind = SaveKind::scheduled;
    take_reported();
    update_train_state();
    const detail::Stopwatch stopwatch;
    Saved saved = saver_->save(kind, metrics_);
    note_durable(saved, stopwatch.seconds());
    note_saved(kind);
    return saved;
  }

  void note_saved(SaveKind kind) {
    schedule_.note_save(kind);
    is_fresh_ = false;
    scheduled_save_is_owed_ = false;
    is_saved_ = kind != SaveKind::recovery;
    has_unsaved_metric_ = false;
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
    return !group_->is_root() ||
           (report.load &&
            detail::is_same_file(detail::directory_of(report.load->path), directory_));
  }

  /// Only on rank 0.
  [[nodiscard]] bool wants_last_save() const {
    if (has_stepped_ || is_from_copy_ || !files_ || !files_->would_abandon())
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
    // Unlike the other reasons, this one passes.
    if (ending_ == Ending::stop_at_step) ending_ = Ending::finished;
  }

  void take_reported() {
    for (const auto& [name, value] : std::exchange(reported, {})) {
      metrics_[name] = value;
      has_unsaved_metric_ = true;
    }
    improvements_.note_step(step, metrics_);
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

  RunOptions options_;
  std::unique_ptr<detail::CheckedRun> check_;
  bool off_;
  std::unique_ptr<detail::Group> group_;
  // Only on rank 0.
  std::filesystem::path directory_;
  std::unique_ptr<detail::RunDirectory> files_;

  std::unique_ptr<detail::Interruptions> interruptions_;
  detail::Improvements improvements_{options_.keep};
  std::unique_ptr<detail::Saver> saver_;

  detail::Schedule schedule_{options_};
  std::unique_ptr<detail::Copier> copier_;
  /// Only on rank 0.
  std::optional<detail::AutoInterval> auto_interval_;
  std::uint64_t host_count_ = 1;
  Ending ending_ = Ending::finished;
  bool stop_save_is_owed_ = false;
  detail::TextSet overwritten_;

  // About the current step.
  detail::Metrics metrics_;
  bool is_saved_ = false;
  bool has_unsaved_metric_ = false;
  bool scheduled_save_is_owed_ = false;

  /// Since the last resume.
  bool has_stepped_ = false;
  /// Its steps are then in no file yet.
  bool is_from_copy_ = false;
  /// It has started without a checkpoint, and made no step or save since.
  bool is_fresh_ = false;
};

Run::Run(const Communicator& comm, const std::filesystem::path& directory, RunOptions options)
    : impl_(std::make_unique<Impl>(comm, directory, std::move(options))) {}

Run::~Run() = default;

ResumeReport Run::resume(const ResumeOptions& options) {
  return detail::collectively([&] { return impl_->resume(options); });
}
void Run::report(const std::string& metric, double value) { impl_->reported[metric] = value; }
void Run::fence() { impl_->fence(); }
void Run::request_stop() { impl_->request_stop(); }

bool Run::stop_requested() {
  return detail::collectively([&] { return impl_->stop_requested(); });
}

StepResult Run::end_step() { return end_step(false); }
StepResult Run::end_step(bool save) {
  return detail::collectively([&] { return impl_->end_step(save); });
}
std::optional<Saved> Run::save() {
  return detail::collectively([&] { return impl_->save(); });
}
int Run::finish() {
  return detail::collectively([&] { return impl_->finish(); });
}

std::int64_t Run::step() const { return impl_->step; }
void Run::set_step(std::int64_t step) { impl_->set_step(step); }
State& Run::state() { return impl_->state; }
TrainState& Run::train_state() { return impl_->train_state; }

void Run::follow(const Sampler& sampler) {
  if (impl_->sampler == nullptr) impl_->sampler = &sampler;
}

}  // namespace relight
