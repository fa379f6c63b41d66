#include "catalog/housekeeping.hpp"

#include <fcntl.h>

#include <algorithm>
#include <ranges>

#include "base/hash.hpp"
#include "base/log.hpp"
#include "catalog/control_files.hpp"
#include "catalog/copy_lease.hpp"
#include "catalog/retention.hpp"
#include "state/tensor_bytes.hpp"
#include "store/directory.hpp"

namespace relight::detail {
namespace {

void copy_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  const File source(from, O_RDONLY);
  File copy(to, O_WRONLY | O_CREAT | O_EXCL);
  for_each_block({0, source.size()}, 8 << 20, [&](Range block) {
    copy.write_at(block.begin, source.read_at(block.begin, block.size()));
  });
  copy.sync();
  copy.close();
}

void point(DirectoryLock& lock, const Catalog& catalog, const char* name,
           const Checkpoint* target) {
  const std::filesystem::path link = catalog.directory / name;
  const std::optional<Checkpoint> current = read_link(link);
  if (target == nullptr) {
    if (!current || current->record.run_id != catalog.settings.run_id) return;
    lock.confirm();
    remove_file(link);
    return;
  }
  if (current && current->summary.run == target->summary.run) return;
  const TemporaryName fresh(link);
  if (!store_of(link)->hard_link(target->path, fresh.path()) &&
      !store_of(link)->symbolic_link(target->path.filename(), fresh.path())) {
    copy_durably(target->path, fresh.path());
  }
  lock.confirm();
  fresh.replace_target();
}

}  // namespace

std::optional<Checkpoint> read_link(const std::filesystem::path& link) {
  try {
    return Checkpoint::read(link);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void update_links(DirectoryLock& lock, const Catalog& catalog, const Ranking& ranking) {
  const auto newest_first = std::views::reverse(catalog.live);
  const auto last = std::ranges::find(newest_first, false, &Checkpoint::is_recovery);
  point(lock, catalog, in_run::last, last != newest_first.end() ? &*last : nullptr);
  const std::vector<const Checkpoint*> best = ranked(catalog.live, ranking);
  point(lock, catalog, in_run::best, best.empty() ? nullptr : best.front());
}

namespace {

/// A disk that is too full for the event must not keep the next file from being deleted.
void note_change(const std::filesystem::path& directory, std::string_view event,
                 Value::Map fields) {
  try {
    append_event(directory, event, std::move(fields));
  } catch (const IoError& error) {
    log_warning(error.what());
  }
}

/// `step-5.h5`, else `step-5.1.h5` and so on. A name that is this very file already counts as free.
std::filesystem::path place_aside(const Catalog& catalog, const std::filesystem::path& path,
                                  const char* side) {
  const Paths sides = catalog.side_directories(side);
  const std::filesystem::path& directory =
      sides.back().parent_path() == path.parent_path() ? sides.back() : sides.front();
  make_directories(directory);
  std::filesystem::path place = directory / path.filename();
  for (int copy = 1; is_present(place) && !is_same_file(place, path); ++copy) {
    place = directory / cat(path.stem().native(), '.', copy, ".h5");
  }
  return place;
}

/// The name that `place_aside` started from, if it added a number.
std::string without_copy_number(const std::filesystem::path& path) {
  const std::string number = path.stem().extension();
  if (number.empty() || !parse_integer(number.substr(1))) return path.filename();
  return path.stem().stem().native() + ".h5";
}

void note_set_aside(const Catalog& catalog, const std::filesystem::path& path,
                    const std::filesystem::path& place, const char* side, std::string_view reason) {
  sync_directory(place.parent_path());
  note_change(catalog.directory, side,
              {{"file", path.filename().native()},
               {"moved_to", place.lexically_proximate(catalog.directory).native()},
               {"reason", reason}});
}

/// After the step files were deleted by hand, a link may be all that is left of a checkpoint.
void rescue_links(DirectoryLock& lock, const Catalog& catalog) {
  for (const char* name : {in_run::last, in_run::best}) {
    const std::filesystem::path link = catalog.directory / name;
    if (behind_links(link) != link || status_of(link).links != 1) continue;
    const std::optional<Checkpoint> linked = read_link(link);
    const auto is_linked = [&](const Checkpoint& checkpoint) {
      return linked && checkpoint.record.id == linked->record.id;
    };
    if (std::ranges::none_of(catalog.live, is_linked) &&
        std::ranges::none_of(catalog.superseded, is_linked)) {
      set_aside_before_commit(lock, catalog, link, in_run::abandoned, "it is the only copy");
    }
  }
}

}  // namespace

void set_aside(DirectoryLock& lock, const Catalog& catalog, const std::filesystem::path& path,
               const char* side, std::string_view reason) {
  const std::filesystem::path place = place_aside(catalog, path, side);
  lock.confirm();
  rename_file(path, place);
  // A rename between two links to one file leaves both.
  if (is_same_file(path, place)) {
    sync_directory(place.parent_path());
    lock.confirm();
    remove_file(path);
  }
  note_set_aside(catalog, path, place, side, reason);
  sync_directory(path.parent_path());
}

void set_aside_before_commit(DirectoryLock& lock, const Catalog& catalog,
                             const std::filesystem::path& path, const char* side,
                             std::string_view reason) {
  const std::filesystem::path place = place_aside(catalog, path, side);
  lock.confirm();
  if (!is_present(place) && !store_of(place)->hard_link(path, place)) rename_file(path, place);
  note_set_aside(catalog, path, place, side, reason);
}

void tidy(DirectoryLock& lock, Catalog& catalog, const Ranking& ranking) {
  rescue_links(lock, catalog);
  update_links(lock, catalog, ranking);
  for (const Checkpoint& checkpoint : std::exchange(catalog.superseded, {})) {
    set_aside(lock, catalog, checkpoint.path, in_run::abandoned, superseded_reason);
  }
}

std::vector<const Checkpoint*> expendable(const Catalog& catalog, const Policy& policy) {
  const auto reasons = reasons_to_keep(catalog.live, policy);
  std::vector<const Checkpoint*> unwanted;
  for (std::size_t i = 0; i < reasons.size(); ++i) {
    if (reasons[i].empty()) unwanted.push_back(&catalog.live[i]);
  }
  return unwanted;
}

Paths apply_retention(DirectoryLock& lock, Catalog& catalog, const Policy& policy) {
  Paths deleted;
  const std::vector<const Checkpoint*> unwanted = expendable(catalog, policy);
  if (unwanted.empty()) return deleted;
  // On a full disk the links may be behind, and a symbolic one must not come to dangle.
  const std::set linked = {behind_links(catalog.directory / in_run::last),
                           behind_links(catalog.directory / in_run::best)};
  for (const Checkpoint* checkpoint : unwanted) {
    if (linked.contains(checkpoint->path) || !delete_unless_pinned(lock, *checkpoint)) continue;
    deleted.push_back(checkpoint->path);
    note_change(
        catalog.directory, "delete",
        {{"file", checkpoint->record.name}, {"step", checkpoint->step()}, {"reason", "retention"}});
  }
  std::erase_if(catalog.live,
                [&](const Checkpoint& c) { return std::ranges::count(deleted, c.path) > 0; });
  return deleted;
}

Paths roll_back(DirectoryLock& lock, Catalog& catalog, const Checkpoint& target) {
  const auto [last_kept, step, ranking] =
      std::tuple(target.order(), target.step(), target.record.policy.ranking());
  CopyLease::revoke(lock);
  // Superseded ones first: without the generation that superseded them, they would be live again.
  tidy(lock, catalog, catalog.policy().ranking());
  // Recovery checkpoints on a disk that this host does not see must not undo the rollback.
  if (!catalog.settings.recovery_root.empty() &&
      !is_present(catalog.settings.recovery_directory(catalog.directory))) {
    catalog.settings.recovery_name = unique_token();
    catalog.settings.write(lock);
  }
  std::vector<Checkpoint> later;
  while (catalog.live.back().order() > last_kept) {
    later.push_back(std::move(catalog.live.back()));
    catalog.live.pop_back();
  }
  update_links(lock, catalog, ranking);
  // Newest first, so that a kill leaves a shorter history and never one with a hole.
  Paths moved;
  for (const Checkpoint& checkpoint : later) {
    set_aside(lock, catalog, checkpoint.path, in_run::abandoned, cat("rollback to step ", step));
    moved.push_back(checkpoint.path);
  }
  note_change(catalog.directory, "rollback", {{"step", step}});
  return moved;
}

Paths stale_temporaries(const Catalog& catalog, bool exclusive) {
  const auto a_day_ago = std::chrono::system_clock::now().time_since_epoch() - std::chrono::days(1);
  const std::set directories = {catalog.directory, catalog.directory / in_run::recovery,
                                catalog.settings.recovery_directory(catalog.directory)};
  Paths stale;
  for (const std::filesystem::path& directory : directories) {
    for (const std::filesystem::path& path : list_directory(directory)) {
      if (!TemporaryName::matches(path.filename().native())) continue;
      const std::chrono::nanoseconds modified(status_of(path).modified_ns);
      if (exclusive || (modified.count() != 0 && modified < a_day_ago)) stale.push_back(path);
    }
  }
  return stale;
}

Paths own_files_in(const Catalog& catalog, const char* side) {
  const std::set<std::string> pins = pinned_ids(catalog.directory);
  Paths own;
  for (const std::filesystem::path& directory : catalog.side_directories(side)) {
    for (const std::filesystem::path& path : list_directory(directory)) {
      const std::set<std::string> names = {path.filename(), without_copy_number(path)};
      try {
        const std::optional<Checkpoint> checkpoint = Checkpoint::read(path);
        if (checkpoint && checkpoint->record.run_id == catalog.settings.run_id &&
            names.contains(checkpoint->record.name) && !pins.contains(checkpoint->record.id)) {
          own.push_back(path);
        }
      } catch (const DamagedError&) {
        if (std::ranges::any_of(names, catalog.own_name_test())) own.push_back(path);
      } catch (const Error&) {
        continue;  // not known to be ours
      }
    }
  }
  return own;
}

void delete_files(DirectoryLock& lock, const Catalog& catalog, const Paths& paths,
                  std::string_view reason) {
  for (const std::filesystem::path& path : paths) {
    lock.confirm();
    remove_file(path);
    note_change(
        catalog.directory, "delete",
        {{"file", path.lexically_proximate(catalog.directory).native()}, {"reason", reason}});
  }
}

}  // namespace relight::detail
