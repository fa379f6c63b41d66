#include "run/resume.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "catalog/start.hpp"
#include "checkpoint/checkpointer.hpp"
#include "checkpoint/load.hpp"
#include "comm/agreement.hpp"
#include "state/difference.hpp"
#include "state/names.hpp"
#include "state/secrets.hpp"
#include "state/walk.hpp"
#include "store/directory.hpp"
#include "tier/copy_search.hpp"

namespace relight::detail {
namespace {

using Texts = std::vector<std::string>;

Texts texts_from_root(Group& group, const std::function<Texts()>& work) {
  const std::string packed = from_root(group, [&] {
    Packer out;
    for (const std::string& text : work()) out.put(text);
    return out.take();
  });
  Texts texts;
  for (Unpacker in(packed); !in.done();) texts.emplace_back(in.get_text());
  return texts;
}

class Resume {
 public:
  Resume(const ResumeContext& context, const ResumeOptions& options)
      : group_(context.group),
        files_(context.files),
        state_(context.state),
        run_options_(context.run_options),
        hosts_(context.hosts),
        has_trained_(context.has_trained),
        options_(options),
        load_options_{.io = run_options_.io,
                      .world = options.world,
                      .keys = options.keys,
                      .renames = options.renames,
                      .verify = options.verify,
                      .new_ranks = options.new_ranks,
                      .require_exact = options.require_exact,
                      .tuning = run_options_.tuning,
                      .settings = options.settings,
                      .exclude = options.exclude,
                      .dtypes = options.dtypes},
        overwritten_(context.overwritten) {}

  Resumed run() {
    Texts candidates;
    std::optional<Failure> none_loads;
    try {
      candidates = texts_from_root(group_, [&]() -> Texts {
        if (files_ != nullptr) return files_->plan_resume(options_.from);
        return is_file(options_.from) ? Texts{options_.from.text()} : Texts();
      });
    } catch (const DamagedError&) {
      if (hosts_ == nullptr) throw;
      none_loads = Failure::current();
    }
    const bool has_applied =
        group_.any(files_ != nullptr && !files_->plan_to_exclude(options_.exclude));
    if (has_applied && !candidates.empty() && candidates[0] != options_.from.text())
      stop_excluding(load_options_);
    search_hosts();
    if (!load_first_whole(candidates)) {
      if (none_loads) none_loads->raise();
      if (!candidates.empty()) throw_none_loads(directory_of(candidates.back()), report_.skipped);
      start_fresh();
    }
    on_root(group_, [&] { tell(); });
    return {report_, copy_};
  }

 private:
  void stop_excluding(LoadOptions& options) const {
    if (!std::exchange(options.exclude, {}).empty() && group_.is_root())
      log_info("`exclude` has applied before, so this resume leaves out nothing");
  }

  void search_hosts() {
    if (hosts_ == nullptr) return;
    // A copy that a job with this starting point has made shows that the point has applied.
    const auto is_wanted = [this](const CopyLabel& label) {
      return options_.from == Start::latest() ||
             (!has_trained_ && label.start == options_.from.text());
    };
    try {
      copies_.emplace(group_, *hosts_, files_ != nullptr ? &files_->catalog() : nullptr, is_wanted);
    } catch (const IoError& error) {
      failed_copies_.push_back(cat("the local copies cannot be listed: ", error.what()));
    }
  }

  /// Adds to the report why later copies were passed over.
  void explain_copies() {
    if (hosts_ == nullptr) return;
    const Texts reasons = texts_from_root(
        group_, [&] { return copies_ ? copies_->reasons_after(report_.step) : Texts(); });
    for (const Texts& more : {failed_copies_, reasons})
      report_.skipped.insert(report_.skipped.end(), more.begin(), more.end());
  }

  void start_fresh() {
    if (has_trained_) throw UsageError("there is no checkpoint to go back to");
    explain_copies();
    if (group_.any(overwritten_.size() > 0) && options_.initial_weights.empty()) {
      throw UsageError("cannot start afresh: a failed load has overwritten tensors");
    }
    if (options_.from != Start::latest() && files_ != nullptr) {
      log_warning(cat("there is no checkpoint for ", quote(options_.from.text()),
                      ", so the run starts afresh"));
    }
    if (group_.any(files_ != nullptr)) Checkpointer::of(state_).rehearse(group_, state_);
    if (group_.any(!options_.initial_weights.empty())) {
      const std::string path = from_root(group_, [&] {
        if (options_.weights.empty())
          throw UsageError("initial_weights needs the names in `weights`");
        return find_checkpoint(options_.initial_weights).native();
      });
      load_options_.only = options_.weights;
      load_options_.require_exact = false;
      report_.load = load_file(group_, path, state_, load_options_, overwritten_).report;
    }
    on_root(group_, [&] {
      if (files_ != nullptr) files_->started_fresh();
    });
  }

  bool load_first_whole(const Texts& candidates) {
    report_.skipped = texts_from_root(group_, [&] {
      Texts reasons;
      if (files_ == nullptr) return reasons;
      for (const Rejected& file : files_->unreadable()) reasons.push_back(file.reason);
      return reasons;
    });
    std::vector<Rejected> damaged;
    for (const std::string& path : candidates) {
      // At the same step the file wins, since the program may have changed the state and saved.
      std::optional<Loaded> loaded = load_copy_after(point_of(path));
      try {
        if (!loaded) loaded = load_file(group_, path, state_, load_options_, overwritten_);
      } catch (const DamagedError& error) {
        // Any other kind of error stops the job, since an older file would hide the mistake.
        if (path == options_.from.text()) throw;
        damaged.push_back({path, error.what()});
        report_.skipped.emplace_back(error.what());
        continue;
      }
      adopt(*loaded, damaged);
      return true;
    }
    const std::optional<Loaded> loaded = load_copy_after(CopyLabel().base);
    if (loaded) adopt(*loaded, damaged);
    return loaded.has_value();
  }

  /// Only rank 0's counts. A file that was named comes before all of the run's history.
  [[nodiscard]] HistoryPoint point_of(const std::string& path) const {
    if (files_ == nullptr) return {};
    const std::vector<Checkpoint>& live = files_->catalog().live;
    const auto found = std::ranges::find(live, std::filesystem::path(path), &Checkpoint::path);
    if (found == live.end()) return CopyLabel().base;
    return {found->record.lineage.generation, found->step()};
  }

  std::optional<Loaded> load_copy_after(HistoryPoint point) {
    while (copies_) {
      std::optional<CopyReader> copy = copies_->next_after(point);
      if (!copy) break;
      LoadOptions options = load_options_;
      if (!has_trained_ && copy->label().exclude == options.exclude) stop_excluding(options);
      try {
        const Elsewhere source = copy->source();
        Loaded loaded = load_file(group_, copy->path(), state_, options, overwritten_, &source);
        copy_ = copy->label();
        return loaded;
      } catch (const DamagedError& error) {
        failed_copies_.emplace_back(error.what());
      } catch (const IoError& error) {
        failed_copies_.emplace_back(error.what());
      }
    }
    return std::nullopt;
  }

  void adopt(const Loaded& loaded, const std::vector<Rejected>& damaged) {
    report_.resumed = true;
    report_.step = loaded.report.step;
    report_.load = loaded.report;
    report_.local = copy_.has_value();
    explain_copies();
    report_.changed_config = texts_from_root(group_, [&] {
      if (files_ != nullptr) files_->resumed(loaded.report.path, loaded.summary, damaged);
      Texts paths;
      if (loaded.config.is_null()) return paths;
      // An older file may still have its secrets.
      for (const Difference& change : differences(without_secrets(loaded.config.at("resolved")),
                                                  without_secrets(run_options_.config.values))) {
        paths.push_back(change.path);
      }
      if (const Value* before = loaded.config.find("architecture");
          paths.empty() && before != nullptr &&
          *before != config_document(run_options_).at("architecture")) {
        paths.emplace_back("architecture");
      }
      return paths;
    });
  }

  static void tell_of_weights(const LoadReport& load) {
    const std::string start = cat("starting at step 0 with the weights of ", quote(load.path));
    Texts missing = load.missing;
    std::erase_if(missing, is_reserved);
    if (missing.empty()) {
      log_info(start);
    } else {
      log_warning(cat(start, ", but it lacks these, which stay as the program has set them: ",
                      list_some(missing)));
    }
  }

  /// Only on rank 0.
  void tell() const {
    for (const std::string& reason : report_.skipped) log_warning(reason + "; passed over");
    Value::Map outcome = {
        {"resumed", report_.resumed}, {"step", report_.step}, {"from", options_.from.text()}};
    if (const auto& load = report_.load) {
      outcome["file"] = load->path.native();
      if (report_.resumed) {
        log(load->exact() ? LogLevel::info : LogLevel::warning,
            cat("resumed step ", report_.step, " from ",
                report_.local ? "its local copy" : quote(load->path),
                load->exact() ? ", exactly"
                              : "; not exactly: " + list_some(load->inexact_because, "; ")));
        if (report_.local) outcome["local"] = true;
        outcome["inexact_because"] = Value::of(load->inexact_because);
        outcome["changed_config"] = Value::of(report_.changed_config);
      } else {
        tell_of_weights(*load);
      }
    }
    if (files_ != nullptr && !report_.skipped.empty())
      files_->journal().note_fallback(report_.skipped, report_.load ? report_.load->path : "");
    if (!report_.changed_config.empty())
      log_warning("the config has changed: " + list_some(report_.changed_config));
    if (files_ != nullptr) files_->note_start(outcome);
  }

  Group& group_;
  RunDirectory* files_;
  const State& state_;
  const RunOptions& run_options_;
  const Hosts* hosts_;
  bool has_trained_;
  const ResumeOptions& options_;
  LoadOptions load_options_;
  TextSet& overwritten_;
  ResumeReport report_;
  std::optional<CopySearch> copies_;
  Texts failed_copies_;
  std::optional<CopyLabel> copy_;
};

}  // namespace

Resumed resume_run(const ResumeContext& context, const ResumeOptions& options) {
  require_same(context.group, options.from.text(), "starting point");
  Launch& launch = *StateAccess::launch(context.state);
  launch.is_open = !context.has_trained;
  try {
    Resumed resumed = Resume(context, options).run();
    launch.is_open = false;
    context.overwritten = {};
    return resumed;
  } catch (const Error& error) {
    launch.is_open = false;
    if (context.files != nullptr) context.files->note_failed_resume(error.what());
    throw;
  }
}

}  // namespace relight::detail
