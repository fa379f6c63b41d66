#include "catalog/catalog.hpp"

#include <algorithm>
#include <ranges>

#include "base/text.hpp"
#include "catalog/name_template.hpp"
#include "catalog/retention.hpp"
#include "store/directory.hpp"

namespace relight::detail {
namespace {

struct Scan {
  /// Any file may have been saved under an earlier template, so all are read.
  void read_directory(const std::filesystem::path& directory, bool is_recovery) {
    for (const std::filesystem::path& path : list_directory(directory)) {
      const std::filesystem::path name = path.filename();
      if (name.extension() != ".h5" || name == in_run::last || name == in_run::best) continue;
      if (!is_recovery) ++names;
      if (names_directory(path)) continue;
      try {
        read_file(path, is_recovery);
      } catch (const DamagedError& error) {
        unreadable.push_back({path, error.what()});
      } catch (const Error&) {
        // A running job may have deleted it since the listing.
        if (is_present(path)) {
          inaccessible.emplace_back(path, Failure::current());
        } else {
          saw_change = true;
        }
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
  std::vector<std::pair<std::filesystem::path, Failure>> inaccessible;
  std::vector<Rejected> strays;
  std::size_t names = 0;
  bool saw_change = false;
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

Scan read_files(const Catalog& catalog, const std::filesystem::path& other_recovery_root) {
  std::set recovery_directories = {catalog.directory / in_run::recovery};
  RunSettings settings = catalog.settings;
  for (const std::filesystem::path& root : {catalog.settings.recovery_root, other_recovery_root}) {
    settings.recovery_root = root;
    if (!settings.run_id.empty())
      recovery_directories.insert(settings.recovery_directory(catalog.directory));
  }
  for (int attempt = 1;; ++attempt) {
    Scan found;
    found.read_directory(catalog.directory, false);
    for (const auto& directory : recovery_directories) found.read_directory(directory, true);
    // What replaced a deleted file may have come after the listing.
    if (!found.saw_change || attempt == 5) return found;
  }
}

}  // namespace

Catalog Catalog::scan(const std::filesystem::path& directory) {
  Catalog catalog = scan(directory, RunSettings::read(directory), {}, true);
  catalog.require_access();
  return catalog;
}

Catalog Catalog::scan(const std::filesystem::path& directory, const RunSettings& settings,
                      const std::filesystem::path& other_recovery_root, bool adopt) {
  Catalog catalog{directory, settings};
  Scan found = read_files(catalog, other_recovery_root);
  if (adopt) catalog.settings.run_id = choose_run_id(catalog, found.checkpoints);
  if (catalog.settings.run_id != settings.run_id) found = read_files(catalog, other_recovery_root);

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
  catalog.other_names = found.names - static_cast<std::size_t>(
                                          std::ranges::count(own, false, &Checkpoint::is_recovery));
  arrange(catalog, std::move(own));

  const auto is_own_name = catalog.own_name_test();
  for (Rejected& file : found.unreadable) {
    if (is_own_name(file.path.filename())) catalog.unreadable.push_back(std::move(file));
  }
  for (auto& [path, failure] : found.inaccessible) {
    if (is_own_name(path.filename())) catalog.inaccessible.push_back(std::move(failure));
  }
  return catalog;
}

void Catalog::require_access() const {
  if (!inaccessible.empty()) inaccessible.front().raise();
}

bool Catalog::has_started_from(const Start& start) const {
  return !live.empty() && live.back().record.start == start.text();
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
  if (!traces.empty()) return traces;
  std::vector<std::filesystem::path> others = {directory / in_run::last, directory / in_run::best};
  for (const char* side : {in_run::damaged, in_run::abandoned}) {
    std::ranges::copy(list_directory(directory / side), std::back_inserter(others));
  }
  for (const std::filesystem::path& path : others) {
    if (path.extension() != ".h5" || !is_present(path)) continue;
    traces.push_back({path, cat(quote(path), " is resumed only if its path is given")});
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
