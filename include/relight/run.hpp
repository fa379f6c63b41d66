#pragma once

#include <chrono>
#include <concepts>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "relight/checkpoint.hpp"
#include "relight/config.hpp"
#include "relight/sampler.hpp"
#include "relight/train_state.hpp"

namespace relight {

namespace detail {
struct RunAccess;
}

/// Whichever is set, and whichever comes first.
struct Interval {
  /// At multiples of this.
  std::int64_t steps = 0;
  /// This long after the last save, by rank 0's clock.
  std::chrono::milliseconds time{0};
};

/// A checkpoint stays if any rule wants it. With no rule, nothing is deleted.
struct Keep {
  /// The newest so many.
  int last = 0;
  /// The best so many by `metric`. Naming a metric always keeps the very best, as `best.h5`.
  int best = 0;
  std::string metric{};
  bool higher_is_better = false;
  /// Every so many scheduled saves, one becomes permanent. The temporary ones before it then go,
  /// but for the last `last` of them.
  int promote_every = 0;
};

/// Frequent checkpoints that only serve to lose less work. They are never ranked, and two stay.
struct Recovery {
  Interval every{};
  /// By default `recovery/` in the run's directory. Several runs may share one.
  std::filesystem::path directory{};
};

/// A signal on any one rank counts for all.
struct Signals {
  /// Save and stop, to be run again.
  std::vector<int> stop = {SIGUSR1, SIGTERM};
  /// Save and go on.
  std::vector<int> save = {SIGUSR2};
};

/// Catches the signals from now on, so that one that comes before there is a Run is not fatal, and
/// is not lost. Handlers that the program has set are still called. Needs no MPI.
void catch_signals(const Signals& signals = {});

struct RunOptions {
  Interval save_every{};
  /// Further steps to save at, such as a tuning scheduler's rung levels.
  std::vector<std::int64_t> save_at{};
  /// Save at this step and stop, as if preempted.
  std::optional<std::int64_t> stop_at_step{};
  Keep keep{};
  Recovery recovery{};
  /// `Background{}` makes `end_step` return once the state is copied; a bare `{}` is off. `save`,
  /// `finish` and a stop still wait.
  std::optional<Background> background{};

  /// Caught while the Run lives. A handler that the program installs later is taken over, and
  /// still called, from the next `end_step` or `stop_requested` on.
  Signals signals{};
  /// When the job will be killed. By default, from the environment or from Slurm.
  std::optional<std::chrono::system_clock::time_point> end_time{};
  /// The job stops this long before that, plus a few of its longest steps and saves.
  std::chrono::milliseconds end_margin = std::chrono::seconds(30);

  /// With `{step}` or `{epoch}`, which may have a width. It ends in `.h5`.
  std::string file_name = "step-{step:10}.h5";

  Config config{};
  /// By default the config's `model.type`.
  std::string architecture{};
  /// A tuning trial's id, for the log lines and the events.
  std::string trial{};

  Io io = Io::automatic;
  bool compare_replicas = true;
  IoTuning tuning{};
  /// How long to wait for another job to leave the directory.
  std::chrono::milliseconds lock_timeout = std::chrono::seconds(60);

  /// Also saves each step whose `keep.metric` is the best so far. The ranks then wait for each
  /// other in every `end_step`.
  bool save_on_improvement = false;
};

/// Which checkpoint to resume.
class Start {
 public:
  static Start latest() { return Start("latest"); }
  static Start best() { return Start("best"); }
  static Start latest_permanent() { return Start("permanent"); }
  static Start at_or_before(std::int64_t step);
  static Start file(const std::filesystem::path& path);
  /// `latest`, `best`, `permanent`, a step, or else a path.
  static Start parse(std::string_view text);

  /// What `parse` takes.
  [[nodiscard]] const std::string& text() const { return text_; }
  bool operator==(const Start&) const = default;

 private:
  explicit Start(std::string text) : text_(std::move(text)) {}
  std::string text_;
};

struct ResumeOptions {
  /// Applies once. When the job has saved, the same command resumes the latest.
  Start from = Start::latest();
  Match world = Match::strict;
  Match keys = Match::strict;
  std::map<std::string, std::string> renames{};
  Verify verify = Verify::while_reading;
  NewRanks new_ranks = NewRanks::fresh_streams;
  bool require_exact = false;
  /// For a fresh start only: a checkpoint, named as for `find_checkpoint`, from which the tracked
  /// objects `weights` are loaded. The run then starts at step 0.
  std::string initial_weights{};
  std::vector<std::string> weights = {"model"};
  Settings settings = Settings::saved;
};

/// The same on every rank.
struct ResumeReport {
  bool resumed = false;
  /// The step, or resource level, that was reached. 0 for a fresh start.
  std::int64_t step = 0;
  /// Of the checkpoint, or of the initial weights.
  std::optional<LoadReport> load{};
  /// Why each damaged checkpoint was passed over.
  std::vector<std::string> skipped{};
  /// The dotted paths at which the config differs from the checkpoint's.
  std::vector<std::string> changed_config{};
};

struct RankedCheckpoint {
  std::int64_t step = 0;
  double metric = 0;
  std::filesystem::path path{};
};

/// The same on every rank, but for the time.
struct Saved {
  SaveReport file{};
  bool permanent = false;
  /// The best so far, this one included.
  std::optional<RankedCheckpoint> best{};
};

struct StepResult {
  /// Leave the loop and call `finish`.
  bool stop = false;
  /// The latest save that has become durable. A background save is of an earlier step.
  std::optional<Saved> saved{};
};

/// A training job's directory of checkpoints: when to save, what to keep, what to resume. Rank 0
/// alone changes the directory, and every rank learns the outcome. After a failure, the job may
/// call again. Not for several threads at once.
class Run {
 public:
  /// The exit status of a job that should run again.
  static constexpr int requeue_status = 75;

  /// Creates the directory and locks it. An empty path turns checkpointing off: the same calls
  /// work and touch nothing. Collective, with the same arguments on every rank.
  Run(const Communicator& comm, const std::filesystem::path& directory, RunOptions options = {});
  /// Abandons a background save and releases the lock. Never communicates, so one rank's exception
  /// cannot hang the others.
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// As State::track. The first Sampler also keeps the train state's epoch and counts up to date.
  template <class T>
  Run& track(std::string name, T&& object, TrackOptions options = {}) {
    const Sampler* sampler = nullptr;
    if constexpr (std::same_as<T, Sampler&>) sampler = &object;
    // A variable may come to point elsewhere, so the Run holds this sampler itself.
    if constexpr (std::same_as<std::remove_cvref_t<T>, std::shared_ptr<Sampler>>) {
      state().track(std::move(name), std::as_const(object), std::move(options));
      sampler = object.get();
    } else {
      state().track(std::move(name), std::forward<T>(object), std::move(options));
    }
    if (sampler != nullptr) follow(*sampler);
    return *this;
  }

  /// Loads a checkpoint, or the one before if it is damaged. Starts fresh only if there is none,
  /// and then throws what a save of the tracked objects would throw, hours later.
  /// Until this has succeeded, the run refuses to save among existing checkpoints. Collective.
  ResumeReport resume(const ResumeOptions& options = {});

  /// Notes a metric for the step that the next `end_step`, `save` or `finish` is at. It belongs
  /// to that step alone. Local; only rank 0's counts.
  void report(const std::string& metric, double value);
  /// With overlapped saves, call this in every step, before the optimizer's. Local.
  void fence();

  /// Counts a step, and saves if that is due. Throws the error of a background save that has
  /// failed meanwhile. Collective.
  StepResult end_step();

  /// Asks all ranks to save and stop at the next `end_step` or the one after, as a stop signal
  /// does: `finish` then returns `requeue_status`. Local, and safe on any thread and in a signal
  /// handler.
  void request_stop();
  /// Whether the next `end_step` will say stop, so that a long validation can be cut short.
  /// Collective.
  bool stop_requested();
  /// Saves the current step, again if need be. Nothing if checkpointing is off. Collective.
  std::optional<Saved> save();
  /// Waits for a background save. Saves, unless this step is saved and no metric came since. Then
  /// frees the lock and all MPI resources. Returns 0, or `requeue_status` after any stop but
  /// that of `relight request stop`. Collective.
  int finish();

  /// Steps done, on all starts together.
  [[nodiscard]] std::int64_t step() const;
  State& state();
  /// Saved with every checkpoint. The run sets its step, world size and best metric.
  TrainState& train_state();

 private:
  friend struct detail::RunAccess;
  void follow(const Sampler& sampler);

  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// The file that `RUN`, `RUN@best`, `RUN@permanent`, `RUN@1200` (at or before that step) or a
/// file's own path names. Local, and takes no lock.
std::filesystem::path find_checkpoint(const std::string& name);

}  // namespace relight
