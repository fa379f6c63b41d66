#include "checkpoint/load_report.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "comm/shuffle.hpp"
#include "state/conditions.hpp"
#include "state/names.hpp"

namespace relight::detail {
namespace {

using Names = std::vector<std::string>;

/// The library's own entries come and go with the front end, so they never make a load fail.
Names users_only(Names names) {
  std::erase_if(names, is_reserved);
  return names;
}

Names objects_in(const Contents& contents) {
  std::set<std::string_view> objects;
  for (std::size_t row = 0; row < contents.tensors.size(); ++row)
    objects.insert(tracked_part(contents.tensors[row].name));
  for (const auto& [name, value] : contents.values) objects.insert(tracked_part(name));
  for (const std::string& name : contents.entries.per_rank) objects.insert(tracked_part(name));
  return users_only({objects.begin(), objects.end()});
}

void refuse_keys(const LoadReport& report, const Contents& contents) {
  const Names missing = users_only(report.missing);
  const Names unused = users_only(report.unused);
  if (missing.empty() && unused.empty()) return;
  throw IncompatibleError(
      cat(quote(report.path), " has other entries than the state.",
          missing.empty() ? "" : " Missing from the file: " + list_some(missing) + ".",
          unused.empty() ? "" : " Not asked for: " + list_some(unused) + ".",
          missing.empty() ? ""
                          : cat(" Its objects are: ", list_some(objects_in(contents)),
                                ". If only the names differ, give `renames`."),
          " To go on without those entries, name them in `exclude`, or load with keys = lenient."));
}

void explain_inexactness(LoadReport& report, int world_size, bool has_same_streams, bool partial) {
  Names& reasons = report.inexact_because;
  if (has_same_streams) {
    // Streams set the generators anew in each step.
    Names others;
    std::ranges::set_difference(report.remapped, report.generators, std::back_inserter(others));
    if (!others.empty())
      reasons.push_back("these belong to ranks, not to streams: " + list_some(others));
  } else if (report.saved_world_size != world_size) {
    reasons.push_back(
        cat("the world size was ", report.saved_world_size, " and is now ", world_size));
  } else if (!report.remapped.empty()) {
    reasons.push_back("some ranks got another's copy of " + list_some(report.remapped));
  }
  if (!report.missing.empty()) reasons.push_back("the file lacks " + list_some(report.missing));
  if (!report.unused.empty()) reasons.push_back("nothing took " + list_some(report.unused));
  if (!report.converted.empty())
    reasons.push_back("the file has another type of " + list_some(report.converted));
  if (!report.excluded.empty()) reasons.push_back("it has left out " + list_some(report.excluded));
  if (partial) reasons.emplace_back("only some parts were loaded");
}

Names excluded_names(Group& group, const Exclusions& exclusions, const LoadOptions& options) {
  const Names used = union_of(group, exclusions.used());
  for (const std::string& pattern : options.exclude) {
    if (std::ranges::count(used, pattern) == 0)
      throw UsageError(cat("`exclude` has ", quote(pattern), ", which matches no entry"));
  }
  return union_of(group, exclusions.names());
}

}  // namespace

LoadReport check_load(Group& group, const std::filesystem::path& path, const Contents& contents,
                      const StoredEntries& entries, const LoadPlan& plan,
                      const Exclusions& exclusions, const LoadOptions& options) {
  LoadReport report{
      .path = path, .step = contents.summary.step, .saved_world_size = contents.summary.world_size};
  Bits asked = plan.asked;
  Bits remapped = plan.remapped;
  asked.unite(group);
  remapped.unite(group);
  Names per_rank;
  report.restored.reserve(entries.size());
  entries.for_each("", [&](std::string_view name, const StoredEntry& entry) {
    if (is_bookkeeping(name)) return;
    if (!asked.contains(entry.number)) {
      report.unused.emplace_back(name);
      return;
    }
    (remapped.contains(entry.number) ? report.remapped : report.restored).emplace_back(name);
    if (entry.per_rank()) per_rank.emplace_back(name);
  });
  if (!options.exclude.empty()) report.excluded = excluded_names(group, exclusions, options);
  if (options.dtypes == Match::lenient) report.converted = union_of(group, plan.converted);
  if (report.saved_world_size != group.size() && options.world == Match::strict &&
      !per_rank.empty()) {
    throw IncompatibleError(
        cat(quote(path), " was saved by ", count_of(report.saved_world_size, "rank"),
            ", and this job has ", group.size(), ". Run on ", report.saved_world_size,
            ", or load with world = lenient. These entries are per rank: ", list_some(per_rank)));
  }
  if (const Names mismatches = union_of(group, plan.mismatches); !mismatches.empty()) {
    throw IncompatibleError(cat(quote(path), " does not fit: ", list_some(mismatches, "; ")));
  }
  report.missing = union_of(group, plan.missing);
  std::erase_if(report.missing, is_bookkeeping);
  if (options.keys == Match::strict) refuse_keys(report, contents);

  report.generators = union_of(group, plan.generators);
  report.inexact_because = union_of(group, plan.inexact_because);
  report.overwritten_settings = union_of(group, plan.overwritten_settings);
  if (const auto conditions = entries.find(conditions_name);
      conditions && conditions->differing && report.saved_world_size != group.size()) {
    report.inexact_because.emplace_back(
        "the ranks that saved it did not all have the same conditions");
  }
  explain_inexactness(report, group.size(), !group.any(!plan.has_same_streams),
                      entries.size() + report.excluded.size() < contents.entry_count());
  if (options.require_exact && !report.exact()) {
    throw IncompatibleError(
        cat(quote(path), " would not go on exactly: ", list_some(report.inexact_because, "; ")));
  }
  return report;
}

}  // namespace relight::detail
