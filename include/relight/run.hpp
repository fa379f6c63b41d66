#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "relight/checkpoint.hpp"

namespace relight {

struct Interval {
  std::int64_t steps = 0;
};

struct RunOptions {
  Interval save_every{};
  /// Save at this step and stop, as if preempted.
  std::optional<std::int64_t> stop_at_step{};
  Io io = Io::automatic;
};

struct ResumeOptions {
  Match world = Match::strict;
};

struct StepResult {
  bool stop = false;
};

/// A training job's directory of checkpoints.
class Run {
 public:
  Run(const Communicator& comm, std::filesystem::path directory, RunOptions options = {});
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  template <class T>
  Run& track(std::string name, T&& object, TrackOptions options = {}) {
    state().track(std::move(name), std::forward<T>(object), std::move(options));
    return *this;
  }

  /// Loads the latest checkpoint, if there is one. Collective.
  void resume(const ResumeOptions& options = {});
  /// Counts a step and saves if that is due. Collective.
  StepResult end_step();
  /// Saves, and returns the exit status: 0 when done, 75 to be requeued. Collective.
  int finish();

  [[nodiscard]] std::int64_t step() const;
  State& state();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace relight
