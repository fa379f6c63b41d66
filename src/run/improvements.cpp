#include "run/improvements.hpp"

#include <cmath>

#include "base/log.hpp"
#include "base/text.hpp"

namespace relight::detail {

bool Improvements::beats(double metric, std::optional<double> other) const {
  if (!std::isfinite(metric)) return false;
  return !other || (keep_.higher_is_better ? metric > *other : metric < *other);
}

bool Improvements::would_be_best(const Metrics& metrics) const {
  const auto found = metrics.find(keep_.metric);
  return found != metrics.end() && beats(found->second, best_saved_);
}

void Improvements::note_step(std::int64_t step, const Metrics& metrics) {
  if (!would_be_best(metrics)) return;
  const double metric = metrics.at(keep_.metric);
  if (!best_step_ || beats(metric, best_step_->metric)) best_step_ = {step, metric};
}

void Improvements::warn_of_lost_best() {
  if (has_warned_ || !best_step_ || !beats(best_step_->metric, best_saved_)) return;
  has_warned_ = true;
  log_warning(cat("step ", best_step_->step, " had the best ", quote(keep_.metric), " so far (",
                  best_step_->metric,
                  "), but was not saved; save_on_improvement saves such steps"));
}

}  // namespace relight::detail
