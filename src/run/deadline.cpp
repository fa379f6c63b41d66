#include "run/deadline.hpp"

#include "base/clock.hpp"
#include "base/environment.hpp"
#include "base/log.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"

namespace relight::detail {
namespace {

std::optional<std::int64_t> ask_squeue() {
  std::string job = environment_variable("SLURM_JOB_ID");
  if (job.empty()) return std::nullopt;
  // The plain id of an array's last task stands for the whole array.
  if (const std::string task = environment_variable("SLURM_ARRAY_TASK_ID"); !task.empty()) {
    job = environment_variable("SLURM_ARRAY_JOB_ID") + "_" + task;
  }
  const auto answer = output_of(
      {"env", "SLURM_TIME_FORMAT=%s", "squeue", "--noheader", "--jobs=" + job, "--format=%e"},
      std::chrono::seconds(10));
  if (answer) return parse_integer(answer->substr(0, answer->find_first_of(" \n")));
  log_warning(
      "squeue did not tell when this job ends; set RELIGHT_END_TIME, or use relight-requeue");
  return std::nullopt;
}

std::optional<double> find_end_time(const RunOptions& options) {
  if (options.end_time)
    return std::chrono::duration<double>(options.end_time->time_since_epoch()).count();
  const std::string given = environment_variable("RELIGHT_END_TIME");
  std::optional<std::int64_t> end = parse_integer(given);
  if (!end && !given.empty()) {
    throw UsageError(cat("RELIGHT_END_TIME must be whole seconds since 1970, not ", quote(given)));
  }
  if (!end) end = parse_integer(environment_variable("SLURM_JOB_END_TIME"));
  if (!end) end = ask_squeue();
  if (end.value_or(0) <= 0) return std::nullopt;
  return end;
}

}  // namespace

Deadline::Deadline(const RunOptions& options)
    : end_(find_end_time(options)),
      margin_seconds_(std::chrono::duration<double>(options.end_margin).count()),
      saves_left_(options.background ? 2 : 1) {}

bool Deadline::is_near() const {
  // One step until the next look, one for the ranks to learn of it, and one to spare. After the
  // first, there need only be room to try another: if that is slow too, the ranks learn at once.
  const double steps = steps_.longest ? 3 * *steps_.longest : steps_.guess.value_or(0);
  const double saves = 2 * saves_left_ * saves_.longest.value_or(saves_.guess.value_or(0));
  return end_ && *end_ - unix_time() < margin_seconds_ + steps + saves;
}

}  // namespace relight::detail
