#pragma once

#include "checkpoint/checkpointer.hpp"
#include "run/run_directory.hpp"
#include "run/schedule.hpp"
#include "run/votes.hpp"

namespace relight::detail {

/// Carries out a Run's saves, of which one may be in flight. It must not outlive `files`.
class Saver {
 public:
  /// `files` is null but on rank 0.
  Saver(Group& group, const RunOptions& options, RunDirectory* files, const State& state,
        TrainState& train_state, Improvements& improvements)
      : group_(group),
        options_(options),
        files_(files),
        state_(state),
        train_state_(train_state),
        improvements_(improvements) {}
  /// Abandons the save in flight.
  ~Saver() { Checkpointer::of(state_).abandon(); }
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;

  // Collective. None may be in flight for the first two, which save the train state's step.
  Saved save(SaveKind kind, const Metrics& metrics);
  void start(SaveKind kind, const Metrics& metrics, const Background& background);
  /// Nothing if none is in flight.
  std::optional<Saved> wait();

  [[nodiscard]] bool in_flight() const { return in_flight_ != nullptr; }
  /// Of the last background save.
  [[nodiscard]] double busy_seconds() const { return busy_seconds_; }
  void fence();
  /// At the end of a step, by which the fence is overdue.
  Votes end_step();

 private:
  SaveExtras prepare(SaveKind kind, const Metrics& metrics);
  [[nodiscard]] SaveOptions save_options() const;
  void noting_failure(const std::function<void()>& work);

  Group& group_;
  const RunOptions& options_;
  RunDirectory* files_;
  const State& state_;
  TrainState& train_state_;
  Improvements& improvements_;
  /// The latest save, as far as it is known.
  Saved saved_;
  std::optional<double> best_metric_before_;
  std::shared_ptr<BackgroundSave> in_flight_;
  double busy_seconds_ = 0;
};

}  // namespace relight::detail
