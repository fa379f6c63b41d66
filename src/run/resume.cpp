#include "run/resume.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "catalog/start.hpp"
#include "checkpoint/checkpointer.hpp"
#include "checkpoint/load.hpp"
#include "comm/agreement.hpp"
#include "state/difference.hpp"
#include "state/secrets.hpp"
#include "state/walk.hpp"
#include "store/directory.hpp"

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
  Resume(Group& group, RunDirectory* files, const State& state, const RunOptions& run_options,
         const ResumeOptions& options, std::set<std::string>& overwritten)
      : group_(group),
        files_(files),
        state_(state),
        run_options_(run_options),
        options_(options),
        load_options_{.io = run_options.io,
                      .world = options.world,
                      .keys = options.keys,
                      .renames = options.renames,
                      .verify = options.verify,
                      .new_ranks = options.new_ranks,
                      .require_exact = options.require_exact,
                      .tuning = run_options.tuning,
                      .settings = options.settings,
                      .exclude = options.exclude,
                      .dtypes = options.dtypes},
        overwritten_(overwritten) {}

  ResumeReport run(bool has_trained) {
    const Texts candidates = texts_from_root(group_, [&]() -> Texts {
      if (files_ != nullptr) return files_->plan_resume(options_.from);
      return is_file(options_.from) ? Texts{options_.from.text()} : Texts();
    });
    const bool has_applied =
        group_.any(files_ != nullptr && !files_->plan_to_exclude(options_.exclude));
    if (has_applied && !candidates.empty() && candidates[0] != options_.from.text()) {
      load_options_.exclude.clear();
      if (group_.is_root())
        log_info("`exclude` has applied before, so this resume leaves out nothing");
    }
    if (candidates.empty()) {
      start_fresh(has_trained);
    } else {
      load_first_whole(candidates);
    }
    on_root(group_, [&] { tell(); });
    return report_;
  }

 private:
  void start_fresh(bool has_trained) {
    if (has_trained) throw UsageError("there is no checkpoint to go back to");
    if (group_.any(!overwritten_.empty()) && options_.initial_weights.empty()) {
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

  void load_first_whole(const Texts& candidates) {
    report_.skipped = texts_from_root(group_, [&] {
      Texts reasons;
      if (files_ == nullptr) return reasons;
      for (const Rejected& file : files_->unreadable()) reasons.push_back(file.reason);
      return reasons;
    });
    std::vector<Rejected> damaged;
    for (const std::string& path : candidates) {
      std::optional<Loaded> loaded;
      try {
        loaded = load_file(group_, path, state_, load_options_, overwritten_);
      } catch (const DamagedError& error) {
        // Any other kind of error stops the job, since an older file would hide the mistake.
        if (path == options_.from.text()) throw;
        damaged.push_back({path, error.what()});
        report_.skipped.emplace_back(error.what());
        continue;
      }
      adopt(*loaded, damaged);
      return;
    }
    throw_none_loads(directory_of(candidates.back()), report_.skipped);
  }

  void adopt(const Loaded& loaded, const std::vector<Rejected>& damaged) {
    report_.resumed = true;
    report_.step = loaded.report.step;
    report_.load = loaded.report;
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

  /// Only on rank 0.
  void tell() const {
    for (const std::string& reason : report_.skipped) log_warning(reason + "; passed over");
    Value::Map outcome = {
        {"resumed", report_.resumed}, {"step", report_.step}, {"from", options_.from.text()}};
    if (const auto& load = report_.load) {
      outcome["file"] = load->path.native();
      if (report_.resumed) {
        log(load->exact() ? LogLevel::info : LogLevel::warning,
            cat("resumed step ", report_.step, " from ", quote(load->path),
                load->exact() ? ", exactly"
                              : "; not exactly: " + list_some(load->inexact_because, "; ")));
        outcome["inexact_because"] = Value::of(load->inexact_because);
        outcome["changed_config"] = Value::of(report_.changed_config);
      } else {
        log_info(cat("starting at step 0 with the weights of ", quote(load->path)));
      }
      if (files_ != nullptr && !report_.skipped.empty())
        files_->journal().note_fallback(report_.skipped, load->path);
    }
    if (!report_.changed_config.empty())
      log_warning("the config has changed: " + list_some(report_.changed_config));
    if (files_ != nullptr) files_->note_start(outcome);
  }

  Group& group_;
  RunDirectory* files_;
  const State& state_;
  const RunOptions& run_options_;
  const ResumeOptions& options_;
  LoadOptions load_options_;
  std::set<std::string>& overwritten_;
  ResumeReport report_;
};

}  // namespace

ResumeReport resume_run(Group& group, RunDirectory* files, const State& state,
                        const RunOptions& run_options, const ResumeOptions& options,
                        bool has_trained, std::set<std::string>& overwritten) {
  require_same(group, options.from.text(), "starting point");
  Launch& launch = *StateAccess::launch(state);
  launch.is_open = !has_trained;
  try {
    ResumeReport report =
        Resume(group, files, state, run_options, options, overwritten).run(has_trained);
    launch.is_open = false;
    overwritten.clear();
    return report;
  } catch (const Error& error) {
    launch.is_open = false;
    if (files != nullptr) files->note_failed_resume(error.what());
    throw;
  }
}

}  // namespace relight::detail
