#include "run/interruptions.hpp"

#include "base/log.hpp"
#include "catalog/control_files.hpp"

namespace relight::detail {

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

Votes Interruptions::end_step() {
  const double seconds = step_.seconds();
  if (deadline_) deadline_->note_step(seconds);
  return votes() | (seconds > 1 ? vote::slow_step : 0);
}

Votes Interruptions::votes() {
  // Not in every step: on a parallel file system, each look goes to a server.
  if (!directory_.empty() && (!since_look_ || since_look_->seconds() >= 1)) look_for_requests();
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
