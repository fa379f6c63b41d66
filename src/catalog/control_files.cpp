#include "catalog/control_files.hpp"

#include <fcntl.h>

#include <sstream>

#include "base/clock.hpp"
#include "base/hash.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "catalog/name_template.hpp"
#include "state/json.hpp"
#include "store/directory.hpp"

namespace relight::detail {
namespace {

std::string control_text(Value::Map fields) {
  fields["version"] = control_version;
  return to_json(std::move(fields)) + "\n";
}

std::filesystem::path pin_of(const std::filesystem::path& directory, const Checkpoint& checkpoint) {
  return directory / in_run::pins / checkpoint.record.id;
}

std::filesystem::path file_of(const std::filesystem::path& directory, Request what) {
  return directory / in_run::requests / (what == Request::save ? "save" : "stop");
}

struct Stored {
  RunSettings settings{};
  /// Where the run was when it wrote them.
  std::filesystem::path home{};
};

Stored read_stored(const std::filesystem::path& directory, bool warns = true) {
  const std::filesystem::path path = directory / in_run::settings;
  const std::optional<std::string> text = read_if_present(path);
  if (!text) return {};
  std::int64_t version = 0;
  Stored stored;
  try {
    parse_or_damaged(path, [&] {
      const Value fields = from_json(*text);
      const std::string& run_id = fields.at("run_id").string();
      version = fields.at("version").integer();
      if (version > control_version) return;
      stored = {{run_id, fields.at("file_name").string(), fields.at("recovery_root").string(),
                 fields.at("recovery_name").string()},
                fields.at("home").string()};
      if (run_id.empty() || !from_hex(run_id) || !from_hex(stored.settings.recovery_name))
        throw_not_a("a run's id", fields);
      static_cast<void>(NameTemplate(stored.settings.file_name));
    });
  } catch (const DamagedError& error) {
    if (warns) log_warning(cat(error.what(), "; ignoring it"));
    return {};
  }
  if (version > control_version) {
    throw IncompatibleError(cat(quote(path), " has version ", version, "; use a newer release"));
  }
  return stored;
}

std::string run_id_if_readable(const std::filesystem::path& directory) {
  try {
    return read_stored(directory).settings.run_id;
  } catch (const IoError&) {
    return {};  // another user's
  }
}

}  // namespace

RunSettings RunSettings::read(const std::filesystem::path& directory) {
  Stored stored = read_stored(directory);
  if (!stored.settings.run_id.empty() && names_directory(stored.home) &&
      !is_same_file(stored.home, directory) &&
      run_id_if_readable(stored.home) == stored.settings.run_id) {
    stored.settings.recovery_name =
        to_token(mix(0, store_of(directory)->canonical(directory).native()));
  }
  return stored.settings;
}

void RunSettings::write(DirectoryLock& lock) const {
  const std::filesystem::path& directory = lock.directory();
  // A job must be able to start on a full disk, in order to make room there.
  const Stored stored = read_stored(directory, /*warns=*/false);
  if (stored.settings == *this && stored.home == store_of(directory)->canonical(directory)) return;
  lock.replace_file(in_run::settings,
                    control_text({{"run_id", run_id},
                                  {"file_name", file_name},
                                  {"recovery_root", recovery_root.native()},
                                  {"recovery_name", recovery_name},
                                  {"home", store_of(directory)->canonical(directory).native()}}));
}

std::filesystem::path RunSettings::recovery_directory(const std::filesystem::path& run) const {
  if (recovery_root.empty()) return run / in_run::recovery;
  return recovery_root / (recovery_name.empty() ? run_id : recovery_name);
}

void RunStatus::write(DirectoryLock& lock) const {
  lock.replace_file(in_run::status,
                    control_text({{"launch", launch},
                                  {"state", state},
                                  {"reason", reason},
                                  {"step", step},
                                  {"time", unix_time()},
                                  {"slurm_job_id", environment_variable("SLURM_JOB_ID")}}));
}

void request(const std::filesystem::path& directory, Request what) {
  make_directories(directory / in_run::requests);
  replace_file(file_of(directory, what), control_text({{"time", unix_time()}}));
}

bool is_requested(const std::filesystem::path& directory, Request what) {
  return status_of(file_of(directory, what)).type != FileStatus::Type::absent;
}

void withdraw(const std::filesystem::path& directory, Request what) {
  remove_file(file_of(directory, what));
}

std::set<std::string> pinned_ids(const std::filesystem::path& directory) {
  std::set<std::string> ids;
  for (const std::filesystem::path& path : list_directory(directory / in_run::pins)) {
    ids.insert(path.filename());
  }
  return ids;
}

bool is_pinned(const std::filesystem::path& directory, const Checkpoint& checkpoint) {
  return is_present(pin_of(directory, checkpoint));
}

void pin(const std::filesystem::path& directory, const Checkpoint& checkpoint) {
  make_directories(directory / in_run::pins);
  replace_file(pin_of(directory, checkpoint), control_text({{"step", checkpoint.step()}}));
  if (is_present(checkpoint.path)) return;
  unpin(directory, checkpoint);
  throw IoError(cat(quote(checkpoint.path), " was deleted before the pin took hold"));
}

bool unpin(const std::filesystem::path& directory, const Checkpoint& checkpoint) {
  if (!remove_file(pin_of(directory, checkpoint))) return false;
  sync_directory(directory / in_run::pins);
  return true;
}

bool delete_unless_pinned(DirectoryLock& lock, const Checkpoint& checkpoint) {
  const std::filesystem::path& directory = lock.directory();
  if (is_pinned(directory, checkpoint)) return false;
  // `pin` writes, then looks for the file. This hides the file, then looks for the pin. So at
  // least one of the two sees the other.
  const TemporaryName hidden(checkpoint.path);
  lock.confirm();
  rename_file(checkpoint.path, hidden.path());
  if (is_pinned(directory, checkpoint)) {
    hidden.replace_target();
    return false;
  }
  remove_file(hidden.path());
  return true;
}

void append_event(const std::filesystem::path& directory, std::string_view event,
                  Value::Map fields) {
  fields["version"] = control_version;
  fields["event"] = event;
  const double now = unix_time();
  fields["time"] = format_time(now);
  fields["at"] = now;
  File file(directory / in_run::events, O_RDWR | O_CREAT | O_NOFOLLOW);
  const std::uint64_t size = file.size();
  const bool after_broken_line = size > 0 && file.read_at(size - 1, 1) != "\n";
  file.write_at(size, cat(after_broken_line ? "\n" : "", to_json(std::move(fields)), '\n'));
  file.close();
}

History read_history(const std::filesystem::path& directory) {
  History history;
  std::istringstream lines(read_if_present(directory / in_run::events).value_or(""));
  for (std::string line; std::getline(lines, line);) {
    try {
      Value event = from_json(line);
      static_cast<void>(event.at("event").string() + event.at("time").string());
      history.events.push_back(std::move(event));
    } catch (const Error&) {
      ++history.broken_lines;
    }
  }
  return history;
}

}  // namespace relight::detail
