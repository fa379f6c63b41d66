#include "run/checked_run.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <iostream>

#include "base/text.hpp"
#include "catalog/catalog.hpp"
#include "checkpoint/check_mode.hpp"
#include "comm/agreement.hpp"

namespace relight::detail {
namespace {

std::atomic<int> runs_made = 0;
std::atomic<int> runs_with_steps_left = 0;

}  // namespace

std::int64_t count_checked_steps(const std::filesystem::path& directory) {
  return std::ranges::count_if(Catalog::scan(directory).live, [](const Checkpoint& checkpoint) {
    return checkpoint.record.kind == SaveKind::scheduled;
  });
}

std::unique_ptr<CheckedRun> CheckedRun::if_asked(std::filesystem::path& directory,
                                                 RunOptions& options) {
  const std::optional<CheckRequest> check = CheckRequest::from_environment();
  if (!check) return nullptr;
  directory = check->directory / cat("run-", ++runs_made);
  options.save_every = {.steps = 1};
  options.stop_at_step.reset();
  options.keep = {.metric = options.keep.metric, .higher_is_better = options.keep.higher_is_better};
  options.recovery = {};
  options.local = {};
  options.file_name = RunOptions().file_name;
  options.end_time = std::chrono::system_clock::now() + std::chrono::years(1);
  if (options.background) options.background->when_busy = WhenBusy::wait;
  return std::make_unique<CheckedRun>(check->steps);
}

CheckedRun::CheckedRun(std::int64_t steps) : steps_left_(steps) { ++runs_with_steps_left; }

CheckedRun::~CheckedRun() {
  if (steps_left_ > 0) --runs_with_steps_left;
}

void CheckedRun::open(Group& group, const std::filesystem::path& directory) {
  const std::string made = from_root(group, [&] { return cat(count_checked_steps(directory)); });
  steps_left_ -= parse_integer(made).value_or(0);
  if (steps_left_ <= 0) --runs_with_steps_left;
  // Some launchers start a program again when it has ended so.
  exit_if_done(group);
}

bool CheckedRun::count_step() {
  if (--steps_left_ == 0) --runs_with_steps_left;
  return steps_left_ <= 0;
}

void CheckedRun::exit_if_done(Group& group) const {
  if (steps_left_ > 0 || group.any(runs_with_steps_left > 0)) return;
  std::cout.flush();
  std::fflush(nullptr);
  std::_Exit(Run::requeue_status);
}

}  // namespace relight::detail
