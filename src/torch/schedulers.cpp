#include <torch/optim/schedulers/lr_scheduler.h>

#include <algorithm>
#include <limits>

#include "relight/error.hpp"
#include "relight/torch/plateau_scheduler.hpp"

namespace relight {
namespace {

/// The count is protected, but a derived class may form a pointer to it that works on any
/// scheduler.
struct StepCount : torch::optim::LRScheduler {
  static unsigned& of(LRScheduler& scheduler) { return scheduler.*&StepCount::step_count_; }
};

}  // namespace

void detail::declare_scheduler(torch::optim::LRScheduler& scheduler, const Entry& entry) {
  entry["step_count"].track(StepCount::of(scheduler));
}

PlateauScheduler::PlateauScheduler(torch::optim::Optimizer& optimizer,
                                   const PlateauOptions& options)
    : optimizer_(&optimizer),
      options_(options),
      best_(std::numeric_limits<double>::infinity() * (options.higher_is_better ? -1 : 1)) {
  const bool valid =
      options.factor > 0 && options.factor < 1 && options.patience >= 0 && options.cooldown >= 0;
  if (!valid) {
    throw UsageError("the factor must be between 0 and 1, and patience and cooldown not negative");
  }
}

bool PlateauScheduler::improves(double metric) const {
  const double margin = options_.higher_is_better ? options_.threshold : -options_.threshold;
  const double goal = options_.relative_threshold ? best_ * (1 + margin) : best_ + margin;
  return options_.higher_is_better ? metric > goal : metric < goal;
}

void PlateauScheduler::step(double metric) {
  ++bad_steps_;
  if (improves(metric)) {
    best_ = metric;
    bad_steps_ = 0;
  }
  if (cooldown_left_ > 0) {
    --cooldown_left_;
    bad_steps_ = 0;
  }
  if (bad_steps_ <= options_.patience) return;
  for (torch::optim::OptimizerParamGroup& group : optimizer_->param_groups()) {
    const double rate = group.options().get_lr();
    const double lowered = std::max(rate * options_.factor, options_.min_lr);
    if (rate - lowered > options_.eps) group.options().set_lr(lowered);
  }
  cooldown_left_ = options_.cooldown;
  bad_steps_ = 0;
}

void PlateauScheduler::declare(const Entry& entry) {
  entry["best"].track(best_);
  entry["bad_steps"].track(bad_steps_);
  entry["cooldown_left"].track(cooldown_left_);
}

}  // namespace relight
