#include "catalog/launches.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "state/json.hpp"
#include "store/directory.hpp"

namespace relight::detail {
namespace {

double number_or(const Value& event, const char* field, double otherwise) {
  const Value* found = event.find(field);
  return found != nullptr ? found->real() : otherwise;
}

double time_of(const Value& event) {
  const std::optional<double> whole_seconds = parse_time(event.at("time").string());
  if (!whole_seconds) throw_not_a("a time", event.at("time"));
  return number_or(event, "at", *whole_seconds);
}

std::optional<JobProgress> progress_in(const Value& event, const char* field) {
  const Value* found = event.find(field);
  return found != nullptr ? std::optional(JobProgress::from_value(*found)) : std::nullopt;
}

class StretchReader {
 public:
  void read(const Value& event) {
    const std::string& kind = event.at("event").string();
    if (kind == "start" && event.find("error") == nullptr) start(event);
    if (kind == "rollback") give_up_after(event.at("step").integer());
    if (!is_open_ || (kind != "save" && kind != "finish" && kind != "drain")) return;
    // A job of an earlier release has left nothing but these, and nor has one that died at once.
    JobProgress& end = stretches_.back().end;
    end.step = std::max(end.step, event.at("step").integer());
    if (kind == "drain") return;
    end.at = std::max(end.at, time_of(event));
    end.saving_seconds += number_or(event, "seconds", 0);
    if (kind != "finish") return;
    stretches_.back().has_ended_well = true;
    close(progress_in(event, "progress"));
  }

  std::vector<Stretch> finish(const std::optional<JobProgress>& latest) {
    close(latest);
    return std::move(stretches_);
  }

 private:
  void start(const Value& event) {
    const double at = time_of(event);
    const std::int64_t step = event.at("step").integer();
    const Stretch next{.launched_at = std::min(at, number_or(event, "launched_at", at)),
                       .resumed_at = at,
                       .first_step = step,
                       .is_from_local_copy = event.find("local") != nullptr,
                       .end = {event.at("launch").string(), step, at}};
    if (is_open_) {
      Stretch& before = stretches_.back();
      before.has_ended_well = before.end.launch == next.end.launch;
      if (next.is_from_local_copy) before.end.step = std::max(before.end.step, step);
      close(progress_in(event, "previous"), before.has_ended_well ? at : next.launched_at);
    }
    give_up_after(step);
    stretches_.push_back(next);
    is_open_ = true;
  }

  void give_up_after(std::int64_t step) {
    for (auto it = stretches_.rbegin(); it != stretches_.rend() && it->last_kept_step > step; ++it)
      it->last_kept_step = step;
  }

  /// `limit` is a time by which it had ended.
  void close(const std::optional<JobProgress>& told, double limit = HUGE_VAL) {
    if (!std::exchange(is_open_, false)) return;
    Stretch& stretch = stretches_.back();
    JobProgress& end = stretch.end;
    if (!told || told->launch != end.launch) {
      end.saving_seconds = std::min(end.saving_seconds, end.at - stretch.resumed_at);
      end.training_seconds = end.at - stretch.resumed_at - end.saving_seconds;
      return;
    }
    // A checkpoint may show steps that the job had no time to tell of.
    const auto told_steps = static_cast<double>(told->step - stretch.first_step);
    const auto untold_steps = static_cast<double>(std::max<std::int64_t>(end.step - told->step, 0));
    const double untold = told_steps > 0 ? told->training_seconds * untold_steps / told_steps : 0;
    const double added = std::clamp(limit - told->at, 0.0, std::max(untold, 0.0));
    end = {end.launch, std::max(end.step, told->step), told->at + added,
           told->training_seconds + added, told->saving_seconds};
  }

  std::vector<Stretch> stretches_;
  bool is_open_ = false;
};

}  // namespace

Value JobProgress::to_value() const {
  return Value::Map{{"launch", launch},
                    {"step", step},
                    {"at", at},
                    {"training_seconds", training_seconds},
                    {"saving_seconds", saving_seconds}};
}

JobProgress JobProgress::from_value(const Value& value) {
  return {value.at("launch").string(), value.at("step").integer(), value.at("at").real(),
          value.at("training_seconds").real(), value.at("saving_seconds").real()};
}

std::optional<JobProgress> JobProgress::read(const std::filesystem::path& directory) try {
  const std::optional<std::string> text = read_if_present(directory / in_run::progress);
  return text ? std::optional(from_value(from_json(*text))) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

File JobProgress::create_file(const std::filesystem::path& directory) {
  const std::filesystem::path path = directory / in_run::progress;
  if (status_of(path).type == FileStatus::Type::file) remove_file(path);
  return {path, O_WRONLY | O_CREAT | O_EXCL};
}

void JobProgress::write(const File& file) const {
  // Always of one length, so that nothing is left of the last.
  constexpr std::size_t line_bytes = 255;
  std::string line = to_json(to_value());
  line.resize(line_bytes, ' ');
  file.write_at(0, line + '\n');
  // A network file system's client sends it when any descriptor is closed.
  file.duplicate(0).close();
}

std::vector<Stretch> list_stretches(const History& history,
                                    const std::optional<JobProgress>& latest) {
  StretchReader reader;
  for (const Value& event : history.events) {
    try {
      reader.read(event);
    } catch (const Error&) {
      continue;  // someone has edited the line
    }
  }
  return reader.finish(latest);
}

TimeAccount::TimeAccount(const std::vector<Stretch>& stretches) {
  if (stretches.empty()) return;
  double known_until = stretches.front().resumed_at;
  for (const Stretch& stretch : stretches) {
    const auto first = static_cast<double>(stretch.first_step);
    const double steps = static_cast<double>(stretch.end.step) - first;
    const double kept_steps = static_cast<double>(stretch.last_kept_step) - first;
    const double share = steps > 0 ? std::clamp(kept_steps / steps, 0.0, 1.0) : 1;
    kept += share * stretch.end.training_seconds;
    redone += (1 - share) * stretch.end.training_seconds;
    saving += stretch.end.saving_seconds;
    restarting += std::max(0.0, stretch.resumed_at - std::max(stretch.launched_at, known_until));
    known_until = std::max(known_until, stretch.end.at);
  }
  waiting = std::max(0.0, known_until - stretches.front().resumed_at - total());
}

}  // namespace relight::detail
