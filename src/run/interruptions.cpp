#include "run/interruptions.hpp"

#include "base/clock.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "catalog/control_files.hpp"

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

Interruptions::Interruptions(const RunOptions& options, std::filesystem::path directory)
    : stop_signals_(options.signals.stop),
      save_signals_(options.signals.save),
      directory_(std::move(directory)) {
  if (!directory_.empty()) deadline_.emplace(options);
}

void Interruptions::begin_step() {
  step_ = {};
  if (std::exchange(saves_for_others_signal_, false)) since_save_for_others_signal_.emplace();
  drop_late_save_signal();
}

void Interruptions::drop_late_save_signal() {
  if (!since_save_for_others_signal_) return;
  if (since_save_for_others_signal_->seconds() < 1) {
    if (!save_signals_.pending()) return;
    save_signals_.acknowledge();
  }
  since_save_for_others_signal_.reset();
}

Votes Interruptions::end_step(bool is_saving) {
  const double seconds = step_.seconds();
  if (deadline_) deadline_->note_step(seconds);
  return votes(is_saving) | (seconds > 1 ? vote::slow_step : 0);
}

Votes Interruptions::votes(bool is_saving) {
  if (!is_saving) look_for_requests();
  renew_handlers();
  drop_late_save_signal();
  Votes own = requests_;
  if (stop_is_called_for_) own |= vote::stop_call;
  if (stop_signals_.pending()) own |= vote::stop_signal;
  if (save_signals_.pending()) own |= vote::save_wanted | vote::save_signal;
  if (deadline_ && deadline_->is_near()) own |= vote::time_limit;
  return own & ~acknowledged_stops_;
}

void Interruptions::look_for_requests() {
  // Not in every step: on a parallel file system, each look goes to a server.
  if (directory_.empty() || (since_look_ && since_look_->seconds() < 1)) return;
  since_look_.emplace();
  requests_ = 0;
  if (is_requested(directory_, Request::stop)) requests_ |= vote::stop_request;
  if (is_requested(directory_, Request::save) && !ignores_save_requests_)
    requests_ |= vote::save_wanted;
}

void Interruptions::renew_handlers() const {
  stop_signals_.renew();
  save_signals_.renew();
}

void Interruptions::note_load(double seconds) {
  if (deadline_) deadline_->note_load(seconds);
}

void Interruptions::note_save(double seconds) {
  if (deadline_) deadline_->note_save(seconds);
  // The next save may begin at once.
  look_for_requests();
}

void Interruptions::acknowledge(Votes all) {
  acknowledged_stops_ |=
      all & (vote::stop_signal | vote::stop_call | vote::stop_request | vote::time_limit);
  if ((all & vote::stop_signal) != 0) stop_signals_.acknowledge();
  if ((all & vote::save_wanted) == 0) return;
  saves_for_others_signal_ = (all & vote::save_signal) != 0 && !save_signals_.pending();
  save_signals_.acknowledge();
  if ((requests_ & vote::save_wanted) == 0) return;
  requests_ &= ~vote::save_wanted;
  try {
    withdraw(directory_, Request::save);
  } catch (const IoError& error) {
    ignores_save_requests_ = true;
    log_warning(std::string(error.what()) + "; further requests to save are ignored");
  }
}

}  // namespace relight::detail
