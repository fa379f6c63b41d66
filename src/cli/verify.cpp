#include "base/text.hpp"
#include "catalog/start.hpp"
#include "cli/commands.hpp"
#include "cli/findings.hpp"

namespace relight::cli {
namespace {

using namespace detail;

std::vector<std::filesystem::path> files_to_verify(const std::string& checkpoint, bool all) {
  const Address address = Address::parse(checkpoint);
  if (address.run.empty()) return {checkpoint};
  const Catalog catalog = open_run(address.run);
  std::vector<std::filesystem::path> paths;
  if (all) {
    for (const Checkpoint& live : catalog.live) paths.push_back(live.path);
  } else if (!catalog.live.empty()) {
    paths.push_back(require_checkpoint(catalog, address.start).path);
  }
  // Any of these may be the one that was meant.
  for (const Rejected& file : catalog.unreadable) paths.push_back(file.path);
  if (paths.empty()) paths.push_back(require_checkpoint(catalog, address.start).path);
  return paths;
}

}  // namespace

Result verify(const std::string& checkpoint, bool all) {
  Result result;
  Value::List files;
  for (const std::filesystem::path& path : files_to_verify(checkpoint, all)) {
    const Findings findings = verify_file(path);
    files.emplace_back(Value::Map{{"path", path.native()},
                                  {"damaged", Value::of(findings.damaged)},
                                  {"not_finite", Value::of(findings.not_finite)}});
    result.lines.push_back(path.native() + (findings.damaged.empty() ? ": whole" : ": DAMAGED"));
    for (const std::string& name : findings.damaged) result.lines.push_back("  damaged: " + name);
    for (const std::string& name : findings.not_finite)
      result.lines.push_back("  not finite: " + name);
    if (!findings.damaged.empty()) result.status = Status::no;
    if (!findings.not_finite.empty() && result.status == Status::ok)
      result.status = Status::not_finite;
  }
  result.json["files"] = std::move(files);
  return result;
}

}  // namespace relight::cli
