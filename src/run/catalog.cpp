#include "run/catalog.hpp"

#include <algorithm>
#include <ranges>

#include "base/directory.hpp"
#include "base/text.hpp"
#include "run/name_template.hpp"
#include "run/retention.hpp"

namespace relight::detail {
namespace {

struct Scan {
  /// Any file may have been saved under an earlier template, so all are read.
  void read_directory(const std::filesystem::path& directory, bool is_recovery) {
    for (const std::filesystem::path& path : list_directory(directory)) {
      const std::filesystem::path name = path.filename();
      if (name.extension() != ".h5" || name == in_run::last || name == in_run::best) continue;
      std::error_code ignored;
      if (std::filesystem::is_directory(path, ignored)) continue;
      try {
        read_file(path, is_recovery);
      } catch (const DamagedError& error) {
        unreadable.push_back({path, error.what()});
      } catch (const IoError& error) {
        // A running job may have deleted it since the listing.
        if (is_present(path)) inaccessible.push_back({path, error.what()});
      }
    }
  }

  void read_file(const std::filesystem::path& path, bool is_recovery) {
    std::optional<Checkpoint> checkpoint = Checkpoint::read(path);
    if (!checkpoint) {
      strays.push_back({path, "no Run wrote it"});
    } else if (checkpoint->record.name != path.filename()) {
      strays.push_back({path, "it was saved as " + quote(checkpoint->record.name)});
    } else {
      checkpoint->is_recovery = is_recovery;
      checkpoints.push_back(*std::move(checkpoint));
    }
  }

  std::vector<Checkpoint> checkpoints;
  std::vector<Rejected> unreadable;
  std::vector<Rejected> inaccessible;
  std::vector<Rejected> strays;
};

/// A directory without checkpoints of its own takes over those that were copied into it.
std::string choose_run_id(const Catalog& catalog, const std::vector<Checkpoint>& checkpoints) {
  std::set<std::string> ids;
  for (const Checkpoint& checkpoint : checkpoints) ids.insert(checkpoint.record.run_id);
  if (ids.empty() || ids.contains(catalog.settings.run_id)) return catalog.settings.run_id;
  if (ids.size() == 1) return *ids.begin();
  throw IncompatibleError(cat(quote(catalog.directory), " holds checkpoints of ", ids.size(),
                              " different runs; move all but one run's away"));
}

void arrange(Catalog& catalog, std::vector<Checkpoint> checkpoints) {
  std::ranges::sort(checkpoints, {}, &Checkpoint::order);
  catalog.live.clear();
  catalog.superseded.clear();
  if (checkpoints.empty()) return;
  const Lineage lineage = checkpoints.back().record.lineage;
  for (Checkpoint& checkpoint : checkpoints) {
    (checkpoint.belongs_to(lineage) ? catalog.live : catalog.superseded)
        .push_back(std::move(checkpoint));
  }
}

}  // namespace

Catalog Catalog::scan(const std::filesystem::path& directory) {
  return scan(directory, RunSettings::read(directory));
}

Catalog Catalog::scan(const std::filesystem::path& directory, RunSettings settings) {
  Catalog catalog{directory, std::move(settings)};
  Scan found;
  found.read_directory(directory, false);
  found.read_directory(directory / in_run::recovery, true);
  const auto read_own_recovery = [&] {
    if (catalog.settings.recovery_root.empty() || catalog.settings.run_id.empty()) return;
    found.read_directory(catalog.settings.recovery_directory(directory), true);
  };
  read_own_recovery();
  if (std::string id = choose_run_id(catalog, found.checkpoints); id != catalog.settings.run_id) {
    catalog.settings.run_id = std::move(id);
    read_own_recovery();
  }

  const std::set<std::string> pins = pinned_ids(directory);
  catalog.strays = std::move(found.strays);
  std::vector<Checkpoint> own;
  for (Checkpoint& checkpoint : found.checkpoints) {
    checkpoint.pinned = pins.contains(checkpoint.record.id);
    if (checkpoint.record.run_id == catalog.settings.run_id) {
      own.push_back(std::move(checkpoint));
    } else {
      catalog.strays.push_back({checkpoint.path, "it belongs to another run"});
    }
  }
  arrange(catalog, std::move(own));

  const auto has_own_name = [test = catalog.own_name_test()](const Rejected& file) {
    return test(file.path.filename());
  };
  std::ranges::copy_if(found.unreadable, std::back_inserter(catalog.unreadable), has_own_name);
  // Going on without it could resume an older checkpoint, and hide the mistake.
  const auto blocked = std::ranges::find_if(found.inaccessible, has_own_name);
  if (blocked != found.inaccessible.end()) throw IoError(blocked->reason);
  return catalog;
}

void Catalog::add(Checkpoint checkpoint) {
  std::vector<Checkpoint> all = std::move(live);
  std::ranges::move(superseded, std::back_inserter(all));
  std::erase_if(all, [&](const Checkpoint& other) { return other.path == checkpoint.path; });
  all.push_back(std::move(checkpoint));
  arrange(*this, std::move(all));
}

Policy Catalog::policy() const { return live.empty() ? Policy() : live.back().record.policy; }

std::vector<const Checkpoint*> Catalog::candidates(const Start& start,
                                                   const Ranking& ranking) const {
  if (start == Start::best()) return ranked(live, ranking);
  const std::int64_t last_step = parse_integer(start.text()).value_or(INT64_MAX);
  std::vector<const Checkpoint*> chosen;
  for (const Checkpoint& checkpoint : std::views::reverse(live)) {
    const bool suits = checkpoint.record.permanent || start != Start::latest_permanent();
    if (suits && checkpoint.step() <= last_step) chosen.push_back(&checkpoint);
  }
  return chosen;
}

std::function<bool(const std::string&)> Catalog::own_name_test() const {
  std::set<std::string> texts = {settings.file_name, policy().file_name};
  texts.erase("");
  std::vector<NameTemplate> templates(texts.begin(), texts.end());
  templates.push_back(NameTemplate::standard());
  return [templates](const std::string& name) {
    return std::ranges::any_of(templates,
                               [&](const NameTemplate& names) { return names.matches(name); });
  };
}

std::vector<Rejected> Catalog::superseded_files() const {
  std::vector<Rejected> files;
  files.reserve(superseded.size());
  for (const Checkpoint& checkpoint : superseded)
    files.push_back({checkpoint.path, superseded_reason});
  return files;
}

std::vector<Rejected> Catalog::traces_of_checkpoints() const {
  std::vector<Rejected> traces = unreadable;
  const auto is_own_name = own_name_test();
  for (const Rejected& stray : strays) {
    if (is_own_name(stray.path.filename()))
      traces.push_back({stray.path, cat(quote(stray.path), ": ", stray.reason)});
  }
  if (const std::filesystem::path last = directory / in_run::last;
      traces.empty() && is_present(last)) {
    traces.push_back({last, cat(quote(last), " has no step file beside it; resume from its path")});
  }
  return traces;
}

std::vector<std::filesystem::path> Catalog::side_directories(const char* name) const {
  if (settings.recovery_root.empty()) return {directory / name};
  return {directory / name, settings.recovery_directory(directory) / name};
}

std::vector<Checkpoint> Catalog::set_aside_in(const char* name) const {
  std::vector<Checkpoint> found;
  for (const std::filesystem::path& side : side_directories(name)) {
    for (const std::filesystem::path& path : list_directory(side)) {
      std::optional<Checkpoint> checkpoint;
      try {
        checkpoint = Checkpoint::read(path);
      } catch (const Error&) {
        continue;  // nothing here is ever resumed unasked
      }
      if (checkpoint && checkpoint->record.run_id == settings.run_id)
        found.push_back(*std::move(checkpoint));
    }
  }
  return found;
}

}  // namespace relight::detail
