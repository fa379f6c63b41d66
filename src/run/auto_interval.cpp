#include "run/auto_interval.hpp"

#include <algorithm>
#include <cmath>

#include "base/log.hpp"
#include "base/text.hpp"

namespace relight::detail {
namespace {

/// "The Llama 3 Herd of Models" (2024) reports 419 unexpected interruptions in 54 days, on 2,048
/// hosts of eight GPUs.
constexpr double host_seconds_between_failures = 2048 * 54 * 24 * 3600.0 / 419;
constexpr std::size_t remembered_saves = 5;

/// The lower one of an even count, since a job's first save is its slowest.
double median(std::deque<double> numbers) {
  std::ranges::sort(numbers);
  return numbers[(numbers.size() - 1) / 2];
}

}  // namespace

AutoInterval::AutoInterval(const RunOptions& options, Journal& journal,
                           const std::filesystem::path& directory, std::uint64_t hosts)
    : options_(options), journal_(journal), hosts_(hosts) {
  History history;
  try {
    history = read_history(directory);
  } catch (const IoError& error) {
    // No other rank would hear of it.
    log_warning(cat("save_every=auto does without the earlier jobs' events: ", error.what()));
  }
  const std::vector<Stretch> stretches = list_stretches(history, std::nullopt);
  // The last is this job's.
  for (std::size_t i = 0; i + 1 < stretches.size(); ++i) {
    earlier_seconds_ += stretches[i].end.at - stretches[i].resumed_at;
    if (!stretches[i].has_ended_well && !stretches[i + 1].is_from_local_copy) ++failures_;
  }
  for (const Value& event : history.events) {
    const auto seconds = [&](const char* field) {
      const Value* found = event.find(field);
      return found != nullptr && found->type() == Value::Type::real ? found->real() : -1;
    };
    if (event.at("event").string() != "interval" || !(seconds("stall_seconds") >= 0) ||
        !(seconds("save_seconds") >= 0))
      continue;
    stalls_ = {seconds("stall_seconds")};
    durations_ = {seconds("save_seconds")};
  }
  if (stalls_.empty()) {
    log_info("save_every=auto: the first save comes at once, to measure its cost");
  } else {
    choose();
  }
}

void AutoInterval::note_save(double stall_seconds, double busy_seconds) {
  stalls_.push_back(stall_seconds);
  durations_.push_back(busy_seconds);
  if (stalls_.size() > remembered_saves) {
    stalls_.pop_front();
    durations_.pop_front();
  }
  choose();
}

void AutoInterval::choose() {
  double between = host_seconds_between_failures / static_cast<double>(hosts_);
  std::string source =
      cat("a published rate, for ", count_of(static_cast<std::int64_t>(hosts_), "host"));
  if (options_.time_between_failures) {
    between = std::chrono::duration<double>(*options_.time_between_failures).count();
    source = "as given";
  } else if (failures_ > 0) {
    const double observed = earlier_seconds_ + running_.seconds();
    between = observed / failures_;
    source = cat("this run has had ", failures_, " in ", format_duration(observed));
  }
  const double stall = median(stalls_);
  const double duration = median(durations_);
  const double young = std::sqrt(2 * stall * between);
  // The formula takes a save to be short. Nor should one job keep the file system busy all the
  // time.
  const double chosen = std::max(young, 2 * duration);
  seconds_ = chosen;
  if (std::abs(chosen - told_seconds_) <= told_seconds_ / 4) return;
  told_seconds_ = chosen;
  const std::string reason =
      cat("a save holds the training up for ", format_duration(stall),
          ", and a failure is expected every ", format_duration(between), " (", source,
          "); sqrt(2 x cost x that) is ", format_duration(young),
          chosen > young ? cat(", but a save takes ", format_duration(duration)) : "");
  log_info(cat("save_every=auto: saving every ", format_duration(chosen), ", since ", reason));
  journal_.append_quietly("interval", {{"seconds", chosen},
                                       {"stall_seconds", stall},
                                       {"save_seconds", duration},
                                       {"seconds_between_failures", between},
                                       {"reason", reason}});
}

}  // namespace relight::detail
