#include "catalog/start.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "store/directory.hpp"

namespace relight {

Start Start::at_or_before(std::int64_t step) {
  if (step < 0) throw UsageError(detail::cat("there is no step ", step));
  return Start(std::to_string(step));
}

Start Start::file(const std::filesystem::path& path) {
  if (path.empty()) throw UsageError("the path of the checkpoint to start from is empty");
  // With a slash, no path can be taken for a word or a step.
  return Start(path.has_parent_path() ? path : "." / path);
}

Start Start::parse(std::string_view text) {
  for (const Start& word : {latest(), best(), latest_permanent()}) {
    if (text == word.text()) return word;
  }
  const auto step = detail::parse_integer(text);
  return step ? at_or_before(*step) : file(text);
}

std::filesystem::path find_checkpoint(const std::string& name) {
  const detail::Address address = detail::Address::parse(name);
  if (address.run.empty()) return name;
  const detail::Catalog catalog = detail::Catalog::scan(address.run);
  const detail::Checkpoint& found = require_checkpoint(catalog, address.start);
  for (const detail::Rejected& file : catalog.unreadable) detail::log_warning(file.reason);
  return found.path;
}

namespace detail {

bool is_file(const Start& start) { return start.text().find('/') != std::string::npos; }

Address Address::parse(const std::string& name) {
  if (names_directory(name)) return {name};
  const std::size_t at = name.rfind('@');
  if (at == std::string::npos || is_present(name) || !names_directory(name.substr(0, at))) {
    return {.start = Start::file(name)};
  }
  const std::string choice = name.substr(at + 1);
  if (choice.empty() || is_file(Start::parse(choice))) {
    throw UsageError(
        cat("after the @ comes latest, best, permanent or a step, not ", quote(choice)));
  }
  return {name.substr(0, at), Start::parse(choice)};
}

bool is_worth_finding_again(const std::string& name, const std::filesystem::path& file,
                            int attempt) {
  return attempt < 10 && file != name && !is_present(file);
}

std::vector<const Checkpoint*> require_candidates(const Catalog& catalog, const Start& start,
                                                  const Ranking& ranking) {
  if (catalog.live.empty()) {
    std::vector<std::string> reasons;
    for (const Rejected& trace : catalog.traces_of_checkpoints()) reasons.push_back(trace.reason);
    if (!reasons.empty()) throw_none_loads(catalog.directory, reasons);
    return {};
  }
  std::vector<const Checkpoint*> candidates = catalog.candidates(start, ranking);
  if (!candidates.empty()) return candidates;
  std::string wanted = "is at or before step " + start.text();
  if (start == Start::latest_permanent()) wanted = "is permanent";
  if (start == Start::best()) {
    wanted = ranking.metric.empty() ? "is the best, since no metric ranks them"
                                    : "has a finite " + quote(ranking.metric);
  }
  throw UsageError(cat("no checkpoint in ", quote(catalog.directory), ' ', wanted));
}

const Checkpoint& require_checkpoint(const Catalog& catalog, const Start& start) {
  const auto candidates = require_candidates(catalog, start, catalog.policy().ranking());
  if (candidates.empty()) throw IoError(cat(quote(catalog.directory), " has no checkpoints"));
  return *candidates.front();
}

void throw_none_loads(const std::filesystem::path& directory,
                      const std::vector<std::string>& reasons) {
  throw DamagedError(cat(quote(directory), " has checkpoints, but none loads: ",
                         list_some(reasons, "; "), ". To start afresh, use another directory."));
}

}  // namespace detail
}  // namespace relight
