#pragma once

#include <cmath>

#include "catalog/catalog.hpp"
#include "support/helpers.hpp"

namespace relight::testing {

/// A Run whose weights show which step they are from.
struct Job {
  Job(const std::filesystem::path& directory, const RunOptions& options,
      const Communicator& comm = Communicator::solo())
      : run(comm, directory, options) {
    run.track("model", view(weights));
  }

  /// One step, with a loss if there is one.
  StepResult step(std::optional<double> loss = std::nullopt) {
    if (!std::isnan(weights[0])) std::ranges::fill(weights, static_cast<double>(run.step() + 1));
    if (loss) run.report("loss", *loss);
    return run.end_step();
  }

  void train_to(std::int64_t last_step) {
    while (run.step() < last_step) step();
  }

  void train_with(const std::vector<double>& losses) {
    for (const double loss : losses) step(loss);
  }

  std::vector<double> weights = std::vector<double>(64);
  Run run;
};

using Steps = std::vector<std::int64_t>;

inline std::string step_file(std::int64_t step) {
  const std::string digits = std::to_string(step);
  return "step-" + std::string(10 - digits.size(), '0') + digits + ".h5";
}

/// By the names of the files alone.
inline Steps steps_in(const std::filesystem::path& directory) {
  Steps steps;
  for (const std::string& name : files_in(directory)) {
    if (name.starts_with("step-") && name.ends_with(".h5"))
      steps.push_back(std::stoll(name.substr(5)));
  }
  return steps;
}

/// Loads the file whole, and checks its weights against its step.
inline std::int64_t step_of(const std::filesystem::path& path) {
  std::vector<double> weights(64);
  const auto step =
      load(Communicator::solo(), path, State().track("model", view(weights)), {.only = {"model"}})
          .step;
  EXPECT_EQ(weights.back(), step) << path;
  return step;
}

class RunTest : public SoloTest {
 protected:
  /// A job that resumes, trains and is gone without a last save.
  void train_to(std::int64_t last_step, const ResumeOptions& how = {}) const {
    Job job(directory, options);
    job.run.resume(how);
    job.train_to(last_step);
  }

  void train_with(const std::vector<double>& losses) const {
    Job job(directory, options);
    job.run.resume();
    job.train_with(losses);
  }

  [[nodiscard]] std::int64_t resumed_step(const ResumeOptions& how = {}) const {
    Job job(directory, options);
    const std::int64_t step = job.run.resume(how).step;
    EXPECT_EQ(job.weights.back(), step);
    return step;
  }

  [[nodiscard]] detail::Checkpoint checkpoint_at(std::int64_t step) const {
    return detail::Checkpoint::read(directory / step_file(step)).value_or(detail::Checkpoint());
  }

  RunOptions options{.save_every = {.steps = 1}};
  Warnings warnings;
};

}  // namespace relight::testing
