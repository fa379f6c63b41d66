#include "run/schedule.hpp"

#include <algorithm>
#include <array>

#include "base/wire.hpp"
#include "run/name_template.hpp"
#include "state/json.hpp"

namespace relight::detail {
namespace {

bool falls_on(const Interval& interval, std::int64_t step) {
  return interval.steps > 0 && step % interval.steps == 0;
}

bool has_passed(const Interval& interval, const Stopwatch& clock) {
  return interval.time.count() > 0 &&
         clock.seconds() >= std::chrono::duration<double>(interval.time).count();
}

}  // namespace

void check_run_options(const RunOptions& options) {
  for (const Interval& interval : {options.save_every, options.recovery.every}) {
    if (interval.steps < 0 || interval.time.count() < 0)
      throw UsageError("an interval cannot be negative");
  }
  if (std::ranges::any_of(options.save_at, [](std::int64_t step) { return step < 1; }) ||
      options.stop_at_step.value_or(1) < 1) {
    throw UsageError("the steps of save_at and stop_at_step start at 1");
  }
  const Keep& keep = options.keep;
  if (keep.last < 0 || keep.best < 0 || keep.promote_every < 0)
    throw UsageError("the counts in keep cannot be negative");
  if (keep.best > 0 && keep.metric.empty()) throw UsageError("keep.best needs keep.metric");
  if (options.config.values.type() != Value::Type::map)
    throw UsageError("the config must be a map");
  check_nesting(options.config.values);
  static_cast<void>(NameTemplate(options.file_name));
}

std::string encode_for_agreement(const RunOptions& options) {
  Packer out;
  for (const Interval& interval : {options.save_every, options.recovery.every}) {
    out.put(interval.steps).put(interval.time.count());
  }
  return out.put(options.save_at).put(options.stop_at_step.value_or(0)).take();
}

std::optional<SaveKind> Schedule::due(Group& group, std::int64_t step) const {
  std::array<std::uint64_t, 2> time_is_up{};
  if (options_.save_every.time.count() > 0 || options_.recovery.every.time.count() > 0) {
    if (group.is_root()) {
      time_is_up = {has_passed(options_.save_every, since_scheduled_) ? 1U : 0U,
                    has_passed(options_.recovery.every, since_any_) ? 1U : 0U};
    }
    group.all_reduce(time_is_up, Group::Reduction::max);
  }
  if (falls_on(options_.save_every, step) || time_is_up[0] != 0 ||
      std::ranges::count(options_.save_at, step) > 0) {
    return SaveKind::scheduled;
  }
  if (step == options_.stop_at_step) return SaveKind::stopped;
  if (falls_on(options_.recovery.every, step) || time_is_up[1] != 0) return SaveKind::recovery;
  return std::nullopt;
}

void Schedule::note_save(SaveKind kind) {
  if (kind == SaveKind::scheduled) since_scheduled_ = {};
  since_any_ = {};
}

}  // namespace relight::detail
