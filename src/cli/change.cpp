// The commands that change a run's directory.
#include "base/text.hpp"
#include "catalog/housekeeping.hpp"
#include "catalog/lock.hpp"
#include "catalog/start.hpp"
#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "store/directory.hpp"

namespace relight::cli {
namespace {

using namespace detail;

std::chrono::milliseconds to_milliseconds(double seconds) {
  return std::chrono::milliseconds(static_cast<std::int64_t>(seconds * 1000));
}

/// A file may lie in the run's directory, or in recovery/ or abandoned/ below it.
std::filesystem::path run_of(const Checkpoint& checkpoint) {
  const std::filesystem::path directory = directory_of(checkpoint.path);
  for (const std::filesystem::path& run : {directory, directory / ".."}) {
    if (RunSettings::read(run).run_id == checkpoint.record.run_id) return run;
  }
  throw UsageError(
      cat(quote(checkpoint.path), " is not in its run's directory; name it as RUN@STEP"));
}

const Checkpoint& rollback_target(const Catalog& catalog, const Start& to) {
  if (!is_file(to)) return require_checkpoint(catalog, to);
  for (const Checkpoint& checkpoint : catalog.live) {
    if (is_same_file(checkpoint.path, to.text()) || "./" + checkpoint.record.name == to.text()) {
      return checkpoint;
    }
  }
  throw UsageError(
      cat(quote(to.text()), " is none of the checkpoints of ", quote(catalog.directory)));
}

void list_paths(Result& result, const char* key, std::string_view verb, const Paths& paths) {
  Value& list = result.json.try_emplace(key, Value::List()).first->second;
  for (const std::filesystem::path& path : paths) {
    list.list().emplace_back(path.native());
    result.lines.push_back(cat(verb, ' ', path.native()));
  }
}

}  // namespace

Result set_pin(const std::string& checkpoint, bool pinned) {
  const Address address = Address::parse(checkpoint);
  const std::optional<Checkpoint> found = Checkpoint::read(find_checkpoint(checkpoint));
  if (!found) throw UsageError(cat(quote(checkpoint), " is not a checkpoint of a run"));
  const std::filesystem::path run = address.run.empty() ? run_of(*found) : address.run;
  std::string outcome = "pinned";
  if (pinned) {
    pin(run, *found);
  } else {
    outcome = unpin(run, *found) ? "unpinned" : "there was no pin on";
  }
  return {{{"path", found->path.native()}, {"step", found->step()}, {"pinned", pinned}},
          {cat(outcome, " step ", found->step(), " (", found->path.native(), ")")}};
}

Result send_request(const std::string& run, const std::string& what) {
  const Catalog catalog = open_run(run);
  request(catalog.directory, what == "save" ? Request::save : Request::stop);
  return {{{"request", what}},
          {cat("The job will ", what == "save" ? "save" : "save and stop",
               " after its current step. If none is running, the next one will.")}};
}

Result rollback(const std::string& run, const std::string& to, double wait_seconds) {
  DirectoryLock lock(open_run(run).directory, to_milliseconds(wait_seconds));
  Catalog catalog = open_run(run);
  const Checkpoint target = rollback_target(catalog, Start::parse(to));
  if (const Findings findings = verify_file(target.path); !findings.damaged.empty()) {
    throw_damaged(target.path, list_some(findings.damaged));
  }
  Result result{{{"step", target.step()}, {"path", target.path.native()}}};
  list_paths(result, "abandoned", "moved to abandoned/:", roll_back(lock, catalog, target));
  result.lines.push_back(cat("The next resume goes on from step ", target.step(), '.'));
  return result;
}

Result collect_garbage(const std::string& run, const GcOptions& options) {
  DirectoryLock lock(open_run(run).directory, to_milliseconds(options.wait_seconds));
  Catalog catalog = open_run(run);
  const Policy policy = catalog.policy();
  Result result{{{"dry_run", options.dry_run}}};
  const std::string_view verb = options.dry_run ? "would delete" : "deleted";
  const auto remove = [&](const Paths& paths, std::string_view reason) {
    if (!options.dry_run) delete_files(lock, catalog, paths, reason);
    list_paths(result, "deleted", verb, paths);
  };
  remove(stale_temporaries(catalog, lock.exclusive()), "left by a dead job");
  if (options.damaged) remove(own_files_in(catalog, in_run::damaged), "gc --damaged");
  if (options.abandoned) remove(own_files_in(catalog, in_run::abandoned), "gc --abandoned");

  Paths unwanted;
  for (const Checkpoint* checkpoint : expendable(catalog, policy))
    unwanted.push_back(checkpoint->path);
  if (!options.dry_run && !catalog.live.empty()) {
    tidy(lock, catalog, policy.ranking());
    unwanted = apply_retention(lock, catalog, policy);
  }
  list_paths(result, "deleted", verb, unwanted);
  if (result.lines.empty()) result.lines.emplace_back("Nothing to delete.");
  return result;
}

}  // namespace relight::cli
