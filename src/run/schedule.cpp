#include "run/schedule.hpp"

#include <algorithm>
#include <cmath>

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "catalog/name_template.hpp"
#include "state/json.hpp"

namespace relight::detail {
namespace {

bool falls_on(const Interval& interval, std::int64_t step) {
  return interval.steps > 0 && step % interval.steps == 0;
}

bool has_passed(const Interval& interval, double seconds) {
  return interval.time.count() > 0 &&
         seconds >= std::chrono::duration<double>(interval.time).count();
}

}  // namespace

void check_run_options(const RunOptions& options) {
  for (const Interval& interval :
       {options.save_every, options.recovery.every, options.local.every}) {
    if (interval.steps < 0 || interval.time.count() < 0)
      throw UsageError("an interval cannot be negative");
  }
  if (options.recovery.every.automatic || options.local.every.automatic)
    throw UsageError("only save_every can be automatic");
  if (options.time_between_failures && options.time_between_failures->count() <= 0)
    throw UsageError("time_between_failures must be positive");
  if (makes_copies(options) && options.local.directory.empty())
    throw UsageError("the name of the directory for local copies is empty");
  if (std::ranges::any_of(options.save_at, [](std::int64_t step) { return step < 1; }) ||
      options.stop_at_step.value_or(1) < 1) {
    throw UsageError("the steps of save_at and stop_at_step start at 1");
  }
  if (options.end_margin.count() < 0) throw UsageError("end_margin cannot be negative");
  const Keep& keep = options.keep;
  if (keep.last < 0 || keep.best < 0 || keep.promote_every < 0)
    throw UsageError("the counts in keep cannot be negative");
  if (keep.best > 0 && keep.metric.empty()) throw UsageError("keep.best needs keep.metric");
  if (options.save_on_improvement && keep.metric.empty())
    throw UsageError("save_on_improvement needs keep.metric");
  if (options.config.values.type() != Value::Type::map)
    throw UsageError("the config must be a map");
  check_nesting(options.config.values);
  static_cast<void>(NameTemplate(options.file_name));
}

std::string encode_for_agreement(const RunOptions& options) {
  Packer out;
  for (const Interval& interval :
       {options.save_every, options.recovery.every, options.local.every}) {
    out.put(interval.steps).put(interval.time.count()).put(interval.automatic);
  }
  if (options.background) out.put(options.background->when_busy);
  out.put(options.save_on_improvement);
  return out.put(options.save_at).put(options.stop_at_step.value_or(0)).take();
}

Votes Schedule::votes(std::optional<double> automatic_seconds) const {
  const double unsaved = seconds_since_scheduled();
  const bool is_time = is_overdue_ || has_passed(options_.save_every, unsaved) ||
                       unsaved >= automatic_seconds.value_or(HUGE_VAL);
  return (is_time ? vote::scheduled_time : 0) |
         (has_passed(options_.recovery.every, since_any_.seconds()) ? vote::recovery_time : 0) |
         (has_passed(options_.local.every, since_copy_.seconds()) ? vote::copy_time : 0);
}

std::optional<SaveKind> Schedule::due(std::int64_t step, Votes all, bool stopping) const {
  if (falls_on(options_.save_every, step) || (all & vote::scheduled_time) != 0 ||
      std::ranges::count(options_.save_at, step) > 0) {
    return SaveKind::scheduled;
  }
  if (stopping) return SaveKind::stopped;
  if ((all & (vote::save_wanted | vote::improved)) != 0) return SaveKind::requested;
  if (falls_on(options_.recovery.every, step) || (all & vote::recovery_time) != 0)
    return SaveKind::recovery;
  return std::nullopt;
}

bool Schedule::is_promised(std::int64_t step, Votes all) const {
  return (all & (vote::save_wanted | vote::improved)) != 0 ||
         std::ranges::count(options_.save_at, step) > 0;
}

void Schedule::note_save(SaveKind kind) {
  since_any_ = {};
  if (kind != SaveKind::scheduled) return;
  since_scheduled_ = {};
  carry_over(0, false);
}

bool Schedule::wants_copy(std::int64_t step, Votes all) const {
  return falls_on(options_.local.every, step) || (all & vote::copy_time) != 0;
}

void Schedule::carry_over(double seconds_since_scheduled, bool is_overdue) {
  carried_seconds_ = seconds_since_scheduled;
  is_overdue_ = is_overdue;
}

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
