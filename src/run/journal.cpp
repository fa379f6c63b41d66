#include "run/journal.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/log.hpp"
#include "catalog/control_files.hpp"
#include "run/provenance.hpp"
#include "state/json.hpp"
#include "state/secrets.hpp"
#include "store/directory.hpp"

namespace relight::detail {

Journal::Journal(DirectoryLock& lock, const RunOptions& options, int world_size)
    : lock_(lock),
      options_(options),
      launch_id_(unique_token()),
      launch_(describe_launch(options.config)) {
  launch_["launch"] = launch_id_;
  launch_["world_size"] = world_size;
}

void Journal::note_fallback(const std::vector<std::string>& skipped,
                            const std::filesystem::path& path) const {
  append_quietly("fallback", {{"skipped", Value::of(skipped)}, {"file", path.filename().native()}});
}

void Journal::note_start(Value::Map outcome) {
  launch_.insert_or_assign("resumed", outcome["resumed"]);
  outcome.insert(launch_.begin(), launch_.end());
  const std::int64_t step = outcome.at("step").integer();
  note_running(step);
  const std::filesystem::path copy = lock_.directory() / in_run::config;
  // The user's own file may lie there, with its comments.
  if (options_.config.values != Value(Value::Map{}) && !is_same_file(copy, options_.config.file)) {
    lock_.replace_file(in_run::config,
                       to_plain_json(without_secrets(options_.config.values), 2) + "\n");
  }
  outcome["launched_at"] = unix_time() - process_age_seconds();
  if (const auto previous = clock_ ? clock_->read() : JobProgress::read(lock_.directory()))
    outcome["previous"] = previous->to_value();
  // Last, so that it is there once if this is tried again.
  append("start", std::move(outcome));
  clock_.emplace(lock_.directory(), launch_id_, step);
}

void Journal::note_running(std::int64_t step) const {
  RunStatus{launch_id_, "running", "", step}.write(lock_);
}

void Journal::note_failed_start(const std::string& error) const {
  Value::Map fields = launch_;
  fields["resumed"] = false;
  fields["error"] = error;
  append_quietly("start", std::move(fields));
}

void Journal::note_resumed(const std::filesystem::path& path, const Summary& summary,
                           std::span<const Checkpoint> history) {
  last_non_finite_ = summary.non_finite();
  const bool has_turned = std::ranges::any_of(history, [&](const Checkpoint& other) {
    return other.step() < summary.step && other.summary.non_finite() < last_non_finite_;
  });
  if (last_non_finite_.nan > 0 || has_turned)
    log_warning(cat(quote(path), " holds NaN or infinite numbers"));
}

void Journal::note_save(const Checkpoint& checkpoint, const SaveReport& report,
                        double link_seconds) const {
  const RunRecord& record = checkpoint.record;
  append("save", {{"step", checkpoint.step()},
                  {"file", record.name},
                  {"kind", name_of(record.kind)},
                  {"generation", record.lineage.generation},
                  {"permanent", record.permanent},
                  {"metrics", Value::of(record.metrics)},
                  {"finite", report.finite},
                  {"bytes", report.file_bytes},
                  {"io", name_of(report.io)},
                  {"seconds", report.seconds},
                  {"phase_seconds", Value::of(report.phase_seconds)},
                  {"link_seconds", link_seconds}});
}

void Journal::note_failed_save(std::int64_t step, const std::string& error) const {
  append_quietly("failed_save", {{"step", step}, {"error", error}});
}

void Journal::note_finish(std::int64_t step, bool done, std::string_view reason) {
  RunStatus{launch_id_, done ? "done" : "continue", std::string(reason), step}.write(lock_);
  Value::Map fields = {{"step", step}, {"reason", reason}};
  if (clock_) fields["progress"] = clock_->read().to_value();
  append("finish", std::move(fields));
  clock_.reset();
  if (status_of(lock_.directory() / in_run::progress).type == FileStatus::Type::file)
    remove_file(lock_.directory() / in_run::progress);
}

void Journal::log_save(const Checkpoint& checkpoint, const SaveReport& report,
                       const std::vector<const Checkpoint*>& ranking) {
  const auto speed =
      static_cast<std::uint64_t>(static_cast<double>(report.file_bytes) / report.seconds);
  log_info(cat("saved step ", checkpoint.step(), checkpoint.record.permanent ? " (permanent)" : "",
               checkpoint.is_recovery ? " (recovery)" : "", ": ", format_bytes(report.file_bytes),
               " in ", format_fixed(report.seconds, 3), " s, ", format_bytes(speed), "/s"));
  const NonFinite non_finite = checkpoint.summary.non_finite();
  if (non_finite > std::exchange(last_non_finite_, non_finite)) {
    log_warning(cat("step ", checkpoint.step(), " holds NaN or infinite numbers in more tensors ",
                    "than before; the last checkpoint without them is kept"));
  }
  const Keep& keep = options_.keep;
  if (keep.metric.empty() || checkpoint.is_recovery) return;
  std::vector<std::string> best;
  for (const Checkpoint* good : ranking) {
    if (std::cmp_less(best.size(), std::max(keep.best, 1))) {
      best.push_back(cat("step ", good->step(), " (", good->record.metrics.at(keep.metric), ")"));
    }
  }
  if (!best.empty()) {
    log_info(cat("best by ", keep.metric, ": ", list_some(best)));
  } else if (checkpoint.record.kind == SaveKind::scheduled &&
             !std::exchange(warned_of_missing_metric_, true)) {
    log_warning(cat("no checkpoint has a finite ", quote(keep.metric),
                    " yet; report it before the end_step that saves"));
  }
}

void Journal::append(std::string_view event, Value::Map fields) const {
  if (!options_.trial.empty()) fields["trial"] = options_.trial;
  append_event(lock_.directory(), event, std::move(fields));
}

void Journal::append_quietly(std::string_view event, Value::Map fields) const {
  try {
    lock_.confirm();
    append(event, std::move(fields));
  } catch (const std::exception& error) {
    // The caller has an error or a resume that matters more.
    log_warning(error.what());
  }
}

}  // namespace relight::detail
