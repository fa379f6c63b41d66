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

/// A save is due by whichever of these is set, and by whichever comes first.
struct Interval {
  /// A save is due at each multiple of this.
  std::int64_t steps = 0;
  /// A save is due this long after the last one, by rank 0's clock.
  std::chrono::milliseconds time{0};
  /// A save is due after the time that wastes least, given what the saves have cost and
  /// `RunOptions::time_between_failures`. It is only for `save_every`.
  bool automatic = false;
};

/// A checkpoint stays if any rule wants it. With no rule, nothing is deleted.
struct Keep {
  /// So many of the newest stay.
  int last = 0;
  /// So many of the best by `metric` stay. Naming a metric always keeps the very best, as
  /// `best.h5`.
  int best = 0;
  std::string metric{};
  bool higher_is_better = false;
  /// Every so many scheduled saves, one becomes permanent. The temporary ones before it then go,
  /// but for the last `last` of them.
  int promote_every = 0;
};

/// Recovery checkpoints are frequent ones that only serve to lose less work. They are never ranked,
/// and two stay.
struct Recovery {
  Interval every{};
  /// The default is `recovery/` in the run's directory. Several runs may share one.
  std::filesystem::path directory{};
};

/// Local copies keep the state on the job's own hosts, where it costs so little that every step can
/// have one. Each host holds its part and a partner's, so a resume survives the loss of any one
/// host, on any number of ranks.
///
/// They are written behind the training, and one that is due waits until the one before is done.
/// If they do not fit or cannot be written, the job warns once and goes on without them.
struct Local {
  /// They are off unless this is set.
  Interval every{};
  /// Each host has a directory of its own under this path, in its memory or on its disk. Two copies
  /// there take four times a checkpoint's size, divided by the number of hosts.
  std::filesystem::path directory = "/dev/shm";
};

/// A signal on any one rank counts for all.
struct Signals {
  /// These make the job save and stop, to be run again.
  std::vector<int> stop = {SIGUSR1, SIGTERM};
  /// These make it save and go on.
  std::vector<int> save = {SIGUSR2};
};

/// Catches the signals from now on, so that one that comes before there is a Run is neither fatal
/// nor lost. Handlers that the program has set are still called. MPI need not be running.
void catch_signals(const Signals& signals = {});

struct RunOptions {
  Interval save_every{};
  /// These steps are saved too, such as a tuning scheduler's rung levels.
  std::vector<std::int64_t> save_at{};
  /// The job saves at this step and stops, as if it were preempted.
  std::optional<std::int64_t> stop_at_step{};
  Keep keep{};
  Recovery recovery{};
  /// `Background{}` makes `end_step` return once the state is copied; a bare `{}` is off. `save`,
  /// `finish` and a stop still wait.
  std::optional<Background> background{};

  /// These are caught while the Run lives. A handler that the program installs later is taken over,
  /// and still called, from the next `end_step` or `stop_requested` on.
  Signals signals{};
  /// The job will be killed at this time. By default it comes from the environment or from Slurm.
  std::optional<std::chrono::system_clock::time_point> end_time{};
  /// The job stops this long before that, plus a few of its longest steps and saves.
  std::chrono::milliseconds end_margin = std::chrono::seconds(30);

  /// The name has `{step}` or `{epoch}`, either of which may have a width, and ends in `.h5`.
  std::string file_name = "step-{step:10}.h5";

  Config config{};
  /// The default is the config's `model.type`.
  std::string architecture{};
  /// A tuning trial's id goes into the log lines and the events.
  std::string trial{};

  Io io = Io::automatic;
  bool compare_replicas = true;
  IoTuning tuning{};
  /// A new job waits this long for a live one to leave the directory.
  std::chrono::milliseconds lock_timeout = std::chrono::seconds(60);

  /// Also saves each step whose `keep.metric` is the best so far. The ranks then wait for each
  /// other in every `end_step`.
  bool save_on_improvement = false;

  Local local{};
  /// An automatic interval expects the whole job to fail so often. By default it goes by the
  /// failures that the run has had, and until the first by a published rate for each host.
  std::optional<std::chrono::milliseconds> time_between_failures{};
};

/// Says which checkpoint to resume.
class Start {
 public:
  static Start latest() { return Start("latest"); }
  static Start best() { return Start("best"); }
  static Start latest_permanent() { return Start("permanent"); }
  static Start at_or_before(std::int64_t step);
  static Start file(const std::filesystem::path& path);
  /// Takes `latest`, `best`, `permanent` or a step. Any other text is a path.
  static Start parse(std::string_view text);

  /// Returns what `parse` takes.
  [[nodiscard]] const std::string& text() const { return text_; }
  bool operator==(const Start&) const = default;

 private:
  explicit Start(std::string text) : text_(std::move(text)) {}
  std::string text_;
};

struct ResumeOptions {
  /// This applies once. When the job has saved, the same command resumes the latest checkpoint.
  Start from = Start::latest();
  Match world = Match::strict;
  Match keys = Match::strict;
  std::map<std::string, std::string> renames{};
  Verify verify = Verify::while_reading;
  NewRanks new_ranks = NewRanks::fresh_streams;
  bool require_exact = false;
  /// At a fresh start, the tracked objects in `weights` are loaded from this checkpoint, which is
  /// named as for `find_checkpoint`. The run then starts at step 0.
  std::string initial_weights{};
  std::vector<std::string> weights = {"model"};
  Settings settings = Settings::saved;
  /// This applies once, like `from`: the checkpoints that the job then saves are resumed whole.
  std::vector<std::string> exclude{};
  Match dtypes = Match::strict;
};

/// Describes how the job has started. It is the same on every rank.
struct ResumeReport {
  bool resumed = false;
  /// The checkpoint had reached this step. It is 0 for a fresh start.
  std::int64_t step = 0;
  /// This describes the load of the checkpoint, or that of the initial weights.
  std::optional<LoadReport> load{};
  /// Each of these says why a damaged checkpoint or a local copy was passed over.
  std::vector<std::string> skipped{};
  /// The config differs from the checkpoint's at these dotted paths.
  std::vector<std::string> changed_config{};
  /// This is true if a local copy was loaded. The load's path then names no file.
  bool local = false;
};

struct RankedCheckpoint {
  std::int64_t step = 0;
  double metric = 0;
  std::filesystem::path path{};
};

/// Describes a checkpoint that is durable. It is the same on every rank, but for the times.
struct Saved {
  SaveReport file{};
  bool permanent = false;
  /// This is the best checkpoint so far, which may be this one.
  std::optional<RankedCheckpoint> best{};
};

struct StepResult {
  /// If this is true, leave the loop and call `finish`.
  bool stop = false;
  /// This save has become durable during the call. A background save is of an earlier step.
  std::optional<Saved> saved{};
};

/// A Run manages a training job's directory of checkpoints: when to save, what to keep and what to
/// resume. Only one thread at a time may call it, but for `request_stop`.
///
/// Rank 0 alone changes the directory, and every rank learns the outcome. A failure loses no
/// checkpoint that was reported as saved, and the job may call again. If another job has taken the
/// directory over, every later save throws IoError and changes nothing there.
class Run {
 public:
  /// A job that should run again exits with this status.
  static constexpr int requeue_status = 75;

  /// Creates the directory and locks it, or throws IoError if a live job still has it after
  /// `lock_timeout`. An empty path turns checkpointing off, so that the same calls work and touch
  /// nothing. The call is collective, with the same arguments on every rank.
  Run(const Communicator& comm, const std::filesystem::path& directory, RunOptions options = {});
  /// Abandons a background save and releases the lock. It never communicates, so one rank's
  /// exception cannot hang the others.
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// Works like State::track. The first Sampler also keeps the train state's epoch and counts up to
  /// date.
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

  /// Loads a checkpoint, or the one before if that is damaged. It starts fresh only if there is
  /// none, and then throws at once what a save of the tracked objects would throw hours later.
  /// Until this has succeeded, the run refuses to save among existing checkpoints. The call is
  /// collective.
  ResumeReport resume(const ResumeOptions& options = {});

  /// Notes a metric for the step that the next `end_step`, `save` or `finish` is at. It belongs to
  /// that step alone. The call is local, and only rank 0's counts.
  void report(const std::string& metric, double value);
  /// Returns when the tensors of an overlapped save may change. With overlapped saves, call it in
  /// every step, before the optimizer's. The call is local.
  void fence();

  /// Counts a step, and saves if that is due. It throws the error of a background save that has
  /// failed meanwhile, and the step is counted all the same. The call is collective.
  StepResult end_step();
  /// With `save`, this step is saved as one that the schedule names. All ranks pass the same.
  StepResult end_step(bool save);

  /// Asks all ranks to save and stop at the next `end_step` or the one after, as a stop signal
  /// does. `finish` then returns `requeue_status`. The call is local, and is safe on any thread and
  /// in a signal handler.
  void request_stop();
  /// Tells whether the next `end_step` will say stop, so that a long validation can be cut short.
  /// The call is collective.
  bool stop_requested();
  /// Saves the current step, again if need be, and returns when it is durable. It returns nothing
  /// if checkpointing is off. The call is collective.
  std::optional<Saved> save();
  /// Waits for a background save, and saves unless this step is saved and no metric has come since.
  /// It then frees the local copies, the lock and all MPI resources, so no collective call may
  /// follow. The call is collective.
  ///
  /// It returns 0, or `requeue_status` after any stop but that of `relight request stop`. If the
  /// last checkpoint cannot be made, it throws.
  int finish();

  /// Returns the steps that are done, on all starts together.
  [[nodiscard]] std::int64_t step() const;
  /// Goes on counting from `step`, in a job that has taken its state over from elsewhere. All ranks
  /// call it, after a `resume` that has started fresh and before any step or save.
  void set_step(std::int64_t step);
  State& state();
  /// Every checkpoint holds this. The run sets its step, world size and best metric.
  TrainState& train_state();

 private:
  friend struct detail::RunAccess;
  void follow(const Sampler& sampler);

  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Returns the file that `RUN`, `RUN@best`, `RUN@permanent`, `RUN@1200` (at or before that step) or
/// a file's own path names. The call is local and takes no lock, so a running job may delete the
/// file afterwards.
std::filesystem::path find_checkpoint(const std::string& name);

}  // namespace relight
