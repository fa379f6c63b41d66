#include "run/run_directory.hpp"

#include <algorithm>
#include <ranges>

#include "base/clock.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "catalog/copy_lease.hpp"
#include "catalog/housekeeping.hpp"
#include "catalog/name_template.hpp"
#include "catalog/retention.hpp"
#include "catalog/start.hpp"
#include "run/schedule.hpp"
#include "state/secrets.hpp"
#include "store/directory.hpp"

namespace relight::detail {
namespace {

std::filesystem::path created(const std::filesystem::path& directory) {
  make_directories(directory);
  return directory;
}

/// A directory that no Run has used may hold files of the user's under the names that we write.
void keep_others_files(const std::filesystem::path& directory,
                       const std::filesystem::path& config_file) {
  for (const char* name : {in_run::settings, in_run::config, in_run::status}) {
    const std::filesystem::path path = directory / name;
    if (!is_present(path) || is_same_file(path, config_file)) continue;
    const std::filesystem::path copy = directory / cat(name, ".before-", unique_token());
    replace_file(copy, read_if_present(path).value_or(""));
    log_warning(cat(quote(path), " may be replaced; a copy is ", quote(copy)));
  }
}

bool ranks_alike(const Keep& a, const Keep& b) {
  return a.metric == b.metric && a.higher_is_better == b.higher_is_better;
}

const Checkpoint* same_step(const std::vector<Checkpoint>& history, const Checkpoint& checkpoint) {
  const auto newest_first = std::views::reverse(history);
  const auto found = std::ranges::find_if(newest_first, [&](const Checkpoint& other) {
    return other.step() == checkpoint.step() && other.is_recovery == checkpoint.is_recovery;
  });
  return found != newest_first.end() ? &*found : nullptr;
}

}  // namespace

RunDirectory::RunDirectory(const std::filesystem::path& directory, const RunOptions& options,
                           int world_size)
    : options_(options),
      lock_(created(directory), options.lock_timeout),
      journal_(lock_, options, world_size),
      may_have_others_copies_(!makes_copies(options)) {
  next_.policy = {.keep = options.keep, .file_name = options.file_name};
  next_.start = Start::latest().text();
  settings_ = {unique_token(), options.file_name};
  if (!options.recovery.directory.empty()) {
    settings_.recovery_root = std::filesystem::absolute(options.recovery.directory);
  }

  // The last job's settings hold until this one has saved, since they lead to its checkpoints.
  const RunSettings found = RunSettings::read(directory);
  if (found.run_id.empty()) keep_others_files(directory, options.config.file);
  settings_.recovery_name = found.recovery_name;
  catalog_ = {directory, found.run_id.empty() ? settings_ : found};
  rescan();
  delete_files(lock_, catalog_, stale_temporaries(catalog_, lock_.exclusive()),
               "left by a dead job");
  catalog_.settings.write(lock_);
}

void RunDirectory::rescan() {
  // Once the job is under way, a checkpoint that turns up is not its own.
  catalog_ = Catalog::scan(catalog_.directory, catalog_.settings, settings_.recovery_root,
                           /*adopt=*/!has_started_);
  backlog_ = {};
  next_.run_id = settings_.run_id = catalog_.settings.run_id;
}

void RunDirectory::delete_expendable() {
  if (expendable(catalog_, backlog_.adjusted(next_.policy)).empty()) return;
  if (!backlog_.can_trust_to_delete(catalog_)) rescan();
  // Another history's checkpoints, or a later one that has turned up, are not this job's to judge.
  const bool is_own =
      !would_abandon() && !catalog_.live.empty() && catalog_.live.back().step() <= step_;
  if (is_own) apply_retention(lock_, catalog_, backlog_.adjusted(next_.policy));
}

void RunDirectory::make_room() {
  try {
    if (readiness_ == Readiness::ready) delete_expendable();
  } catch (const IoError& error) {
    log_warning(error.what());
  }
}

void RunDirectory::with_room(const std::function<void()>& write) {
  try {
    write();
  } catch (const IoError&) {
    make_room();
    write();
  }
}

void RunDirectory::note_start(const Value::Map& outcome) {
  with_room([&] { journal_.note_start(outcome); });
}

std::vector<std::string> RunDirectory::plan_resume(const Start& start) {
  readiness_ = Readiness::failed;
  is_tidy_ = false;
  rescan();
  catalog_.require_access();
  // The mark is that of the job's command, for which a later call must not stand in. And a job
  // that goes back again while it runs means it; a requeued one does not.
  if (!has_started_) next_.start = start.text();
  const bool has_applied = !has_started_ && catalog_.has_started_from(start);
  if (has_applied && start != Start::latest()) {
    log_info(cat("this run has already started from ", quote(start.text()),
                 ", so it goes on from its latest checkpoint"));
  }
  if (is_file(start) && !has_applied) return {start.text()};
  const Policy policy = options_.keep.metric.empty() ? catalog_.policy() : next_.policy;
  std::vector<std::string> paths;
  for (const Checkpoint* checkpoint :
       require_candidates(catalog_, has_applied ? Start::latest() : start, policy.ranking())) {
    paths.push_back(checkpoint->path);
  }
  return paths;
}

bool RunDirectory::plan_to_exclude(const std::vector<std::string>& patterns) {
  if (has_started_ || patterns.empty()) return true;
  next_.exclude = patterns;
  return catalog_.live.empty() || catalog_.live.back().record.exclude != patterns;
}

void RunDirectory::choose_lineage(const std::optional<RunRecord>& from, std::int64_t step) {
  // What was set aside counts too: no two histories may share a generation and a step.
  std::vector<Checkpoint> known = catalog_.set_aside_in(in_run::abandoned);
  for (const auto& more :
       {catalog_.set_aside_in(in_run::damaged), catalog_.superseded, catalog_.live}) {
    known.insert(known.end(), more.begin(), more.end());
  }
  std::pair<std::int64_t, std::int64_t> furthest = {-1, 0};
  for (const Checkpoint& checkpoint : known) {
    furthest = std::max(furthest, {checkpoint.record.lineage.generation, checkpoint.step()});
    next_.sequence = std::max(next_.sequence, checkpoint.record.sequence);
  }
  next_.lineage = from ? from->lineage : Lineage();
  if (from && furthest <= std::pair(from->lineage.generation, step)) return;
  if (from) next_.lineage.ancestors.push_back({from->lineage.generation, step});
  next_.lineage.generation = furthest.first + 1;
}

void RunDirectory::resumed(const std::filesystem::path& path, const Summary& summary,
                           const std::vector<Rejected>& damaged) {
  std::optional<RunRecord> from = RunRecord::of(path, summary);
  next_.ordinal = from ? from->ordinal : 0;
  if (from && from->run_id != next_.run_id) from.reset();
  choose_lineage(from, summary.step);
  step_ = summary.step;
  next_.policy.former_rankings.clear();
  if (from) {
    next_.policy.former_rankings = from->policy.former_rankings;
    if (const Keep& before = from->policy.keep;
        !before.metric.empty() && !ranks_alike(before, options_.keep)) {
      next_.policy.former_rankings.push_back(
          {before.metric, before.higher_is_better, summary.step});
    }
  }

  journal_.note_resumed(path, summary, own_history());

  // Only now that another has loaded, so that a run with nothing else fails on every start.
  // Superseded checkpoints go first: without the newest, they could pass for the latest.
  const Ranking ranking = catalog_.policy().ranking();
  for (const Rejected& file : damaged) {
    std::erase_if(catalog_.live,
                  [&](const Checkpoint& checkpoint) { return checkpoint.path == file.path; });
  }
  readiness_ = Readiness::ready;
  if (!catalog_.live.empty()) with_room([&] { tidy(lock_, catalog_, ranking); });
  for (const auto& files : {damaged, std::exchange(catalog_.unreadable, {})}) {
    for (const Rejected& file : files)
      set_aside(lock_, catalog_, file.path, in_run::damaged, file.reason);
  }
  has_started_ = true;
}

void RunDirectory::started_fresh() {
  choose_lineage(std::nullopt, 0);
  readiness_ = Readiness::ready;
  has_started_ = true;
}

bool RunDirectory::would_abandon() const {
  return readiness_ == Readiness::ready &&
         std::ranges::any_of(catalog_.live, [&](const Checkpoint& checkpoint) {
           return !checkpoint.belongs_to(next_.lineage);
         });
}

std::optional<double> RunDirectory::best_metric() const {
  const std::vector<Checkpoint> history = own_history();
  const auto best = ranked(history, next_.policy.ranking());
  if (best.empty()) return std::nullopt;
  return best[0]->record.metrics.at(options_.keep.metric);
}

void RunDirectory::finished(std::int64_t step, bool done, std::string_view reason) {
  with_room([&] { journal_.note_finish(step, done, reason); });
  withdraw(catalog_.directory, Request::save);
  if (done) withdraw(catalog_.directory, Request::stop);
}

void RunDirectory::note_failed_resume(const std::string& error) {
  readiness_ = Readiness::failed;
  journal_.note_failed_start(error);
}

void RunDirectory::require_resumed() {
  if (readiness_ == Readiness::ready) return;
  if (readiness_ == Readiness::failed) {
    throw UsageError(
        cat("will not save in ", quote(catalog_.directory), ", because resume() failed"));
  }
  catalog_.require_access();
  if (!catalog_.live.empty() || !catalog_.traces_of_checkpoints().empty()) {
    throw UsageError(cat("will not save among the checkpoints in ", quote(catalog_.directory),
                         " without resume(); to start afresh, use another directory"));
  }
  started_fresh();
  note_start({{"resumed", false}, {"step", 0}});
}

std::vector<Checkpoint> RunDirectory::own_history() const {
  std::vector<Checkpoint> history;
  for (const auto* checkpoints : {&catalog_.superseded, &catalog_.live}) {
    std::ranges::copy_if(
        *checkpoints, std::back_inserter(history),
        [&](const Checkpoint& checkpoint) { return checkpoint.belongs_to(next_.lineage); });
  }
  std::ranges::sort(history, {}, &Checkpoint::order);
  return history;
}

std::filesystem::path RunDirectory::choose_path(const Checkpoint& checkpoint,
                                                const std::vector<Checkpoint>& history) const {
  const bool recovery = checkpoint.is_recovery;
  const std::filesystem::path directory =
      recovery ? settings_.recovery_directory(catalog_.directory) : catalog_.directory;
  const NameTemplate names = recovery ? NameTemplate::standard() : NameTemplate(options_.file_name);
  const std::int64_t epoch = std::max<std::int64_t>(checkpoint.record.epoch, 0);
  for (const std::string& name :
       {names.name(checkpoint.step(), epoch), names.longer_name(checkpoint.step(), epoch)}) {
    const std::filesystem::path path = directory / name;
    // Those of other histories and damaged ones make way at the commit.
    if (!is_present(path) ||
        (std::ranges::count(history, path, &Checkpoint::path) == 0 && side_for(path) != nullptr)) {
      return path;
    }
  }
  throw IoError(cat("cannot save step ", checkpoint.step(), ": ",
                    quote(directory / names.name(checkpoint.step(), epoch)),
                    " is another file, which Relight will not replace"));
}

const char* RunDirectory::side_for(const std::filesystem::path& path) const {
  if (std::ranges::count(catalog_.unreadable, path, &Rejected::path) > 0) return in_run::damaged;
  for (const auto* checkpoints : {&catalog_.superseded, &catalog_.live}) {
    const auto found = std::ranges::find(*checkpoints, path, &Checkpoint::path);
    if (found != checkpoints->end() && !found->belongs_to(next_.lineage)) return in_run::abandoned;
  }
  return nullptr;
}

RunDirectory::Pending RunDirectory::prepare(std::int64_t step, std::int64_t epoch, SaveKind kind,
                                            const Metrics& metrics) {
  // Another job's checkpoints must not be taken for this one's.
  lock_.confirm();
  backlog_.give_back(catalog_, next_.policy);
  if (!is_tidy_ || !backlog_.can_trust(catalog_)) rescan();
  require_resumed();
  // A full disk or a kill may have cut the last housekeeping short.
  if (!std::exchange(is_tidy_, false)) make_room();
  if (may_have_others_copies_ && CopyLease::revoke(lock_))
    log_warning("this job has no `local`, so the last job's local copies are given up");
  may_have_others_copies_ = false;
  // No reason not to save: without them, retention only keeps more.
  for (const Failure& failure : catalog_.inaccessible) log_warning(failure.message);
  std::vector<Checkpoint> history = own_history();
  // A save that was reported as failed may have been committed all the same.
  if (!history.empty()) next_.ordinal = std::max(next_.ordinal, history.back().record.ordinal);
  ++next_.sequence;

  Checkpoint checkpoint;
  checkpoint.summary.step = step;
  checkpoint.is_recovery = kind == SaveKind::recovery;
  RunRecord& record = checkpoint.record = next_;
  record.id = unique_token();
  record.epoch = epoch;
  record.kind = kind;
  record.metrics = metrics;
  const Checkpoint* earlier = same_step(history, checkpoint);
  const bool is_counted = earlier != nullptr && earlier->record.kind == SaveKind::scheduled;
  if (kind == SaveKind::scheduled && !is_counted) {
    const int every = options_.keep.promote_every;
    ++record.ordinal;
    record.permanent = every > 0 && record.ordinal % every == 0;
  }
  if (earlier != nullptr) {
    record.id = earlier->record.id;
    record.metrics.insert(earlier->record.metrics.begin(), earlier->record.metrics.end());
    record.permanent = record.permanent || earlier->record.permanent;
    if (is_counted) record.kind = SaveKind::scheduled;
    checkpoint.pinned = earlier->pinned;
  }
  checkpoint.path = earlier != nullptr ? earlier->path : choose_path(checkpoint, history);
  record.name = checkpoint.path.filename();
  checkpoint.summary.run = record.to_value();
  make_directories(directory_of(checkpoint.path));
  const auto replaced =
      earlier != nullptr ? std::optional(earlier->summary.non_finite()) : std::nullopt;

  std::erase_if(history, [&](const Checkpoint& other) { return other.path == checkpoint.path; });
  history.push_back(checkpoint);
  Pending pending{.checkpoint = std::move(checkpoint), .replaced = replaced};
  if (const auto best = ranked(history, next_.policy.ranking()); !best.empty()) {
    pending.best = {best[0]->step(), best[0]->record.metrics.at(options_.keep.metric),
                    best[0]->path};
  }
  return pending;
}

SaveExtras RunDirectory::extras(const Pending& pending) {
  is_committed_ = false;
  const auto make_way = [this, path = pending.checkpoint.path,
                         replaced = pending.replaced](NonFinite non_finite) {
    non_finite_ = non_finite;
    if (non_finite > replaced.value_or(non_finite)) {
      throw UsageError(
          cat("will not replace ", quote(path), " with a state that has turned NaN or infinite"));
    }
    if (const char* side = side_for(path))
      set_aside_before_commit(lock_, catalog_, path, side, "a new checkpoint needs its name");
    lock_.confirm();
  };
  const auto tidy_up = [this, pending](const SaveReport& report) {
    is_committed_ = true;
    try {
      committed(pending, report);
    } catch (...) {
      rethrow_with(cat("step ", report.step, " is saved, but tidying up failed"));
    }
  };
  return {pending.checkpoint.summary.run, config_document(options_), journal_.provenance(),
          make_way, tidy_up};
}

void RunDirectory::committed(const Pending& pending, const SaveReport& report) {
  Checkpoint checkpoint = pending.checkpoint;
  checkpoint.summary.finite = report.finite;
  checkpoint.summary.counted = non_finite_;
  checkpoint.stamp = status_of(checkpoint.path);
  step_ = checkpoint.step();
  next_.ordinal = checkpoint.record.ordinal;
  catalog_.add(checkpoint);
  journal_.log_save(checkpoint, report, ranked(catalog_.live, next_.policy.ranking()));
  if (catalog_.settings != settings_) settings_.write(lock_);
  catalog_.settings = settings_;

  if (catalog_.live.back().path != checkpoint.path) {
    throw IoError(cat(quote(catalog_.live.back().path),
                      " has turned up and is later, so nothing is moved or deleted; move it away"));
  }
  with_room([&] { journal_.note_running(checkpoint.step()); });
  const Stopwatch housekeeping;
  with_room([&] { tidy(lock_, catalog_, next_.policy.ranking()); });
  with_room([&] { journal_.note_save(checkpoint, report, housekeeping.seconds()); });
  delete_expendable();
  backlog_.take_from(catalog_, next_.policy);
  is_tidy_ = true;
}

void RunDirectory::note_failed_save(std::int64_t step, const std::string& error) {
  if (!is_committed_) journal_.note_failed_save(step, error);
}

Value config_document(const RunOptions& options) {
  const Value values = without_secrets(options.config.values);
  const Value* model = values.find("model");
  const Value* type =
      model != nullptr && model->type() == Value::Type::map ? model->find("type") : nullptr;
  Value architecture = type != nullptr ? *type : Value();
  if (!options.architecture.empty()) architecture = options.architecture;
  return Value::Map{{"architecture", std::move(architecture)},
                    {"model", model != nullptr ? *model : Value()},
                    {"resolved", values}};
}

}  // namespace relight::detail
