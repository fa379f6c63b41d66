#include "catalog/copy_lease.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "catalog/control_files.hpp"
#include "state/json.hpp"

namespace relight::detail {

CopyLease CopyLease::read(const std::filesystem::path& run) {
  const std::filesystem::path path = run / in_run::copies;
  const std::optional<std::string> text = read_if_present(path);
  CopyLease lease;
  try {
    parse_or_damaged(path, [&] {
      if (!text) return;
      const Value fields = from_json(*text);
      lease = {fields.at("token").string(),
               fields.at("inherited").string(),
               fields.at("directory").string(),
               fields.at("home").as<std::uint64_t>(),
               {fields.at("base_generation").integer(), fields.at("base_step").integer()}};
    });
  } catch (const DamagedError& error) {
    log_warning(cat(error.what(), "; ignoring it"));
  }
  return lease;
}

void CopyLease::write(DirectoryLock& lock) const {
  const Value::Map fields = {
      {"version", control_version},      {"token", token}, {"inherited", inherited},
      {"directory", directory.native()}, {"home", home},   {"base_generation", base.first},
      {"base_step", base.second}};
  lock.replace_file(in_run::copies, to_json(fields) + "\n");
}

bool CopyLease::revoke(DirectoryLock& lock) {
  const CopyLease lease = read(lock.directory());
  if (lease.token.empty()) return false;
  CopyLease{.directory = lease.directory, .home = lease.home}.write(lock);
  return true;
}

}  // namespace relight::detail
