#include "checkpoint/stored_entries.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "base/text.hpp"
#include "state/box.hpp"
#include "state/names.hpp"

namespace relight::detail {
namespace {

/// The longest rule that matches whole parts of the name applies.
std::string renamed(const std::string& name, const std::map<std::string, std::string>& renames) {
  for (const auto& [from, to] : std::views::reverse(renames)) {
    if (!name.starts_with(from)) continue;
    const std::string rest = name.substr(from.size());
    if (rest.empty() || rest.front() == '/' || (rest.front() == '.' && key_part(from))) {
      // `model` to `net/backbone`, or the reverse: there is one slash, before the first key part.
      const std::string separator = key_part(to) ? "." : "/";
      return rest.empty() ? to : to + separator + rest.substr(1);
    }
  }
  return name;
}

}  // namespace

bool is_chosen(const LoadOptions& options, std::string_view name) {
  const auto matches = [&](const std::string& only) { return escape(only) == tracked_part(name); };
  // Weights that are loaded alone must still be brought up from their module's version.
  return options.only.empty() || tracked_part(name) == record::versions ||
         std::ranges::any_of(options.only, matches);
}

StoredEntries list_entries(const Contents& contents, const LoadOptions& options) {
  using NameViews = std::set<std::string_view>;
  const NameViews generators(contents.entries.generators.begin(),
                             contents.entries.generators.end());
  const NameViews differing(contents.entries.differing.begin(), contents.entries.differing.end());
  StoredEntries entries;
  const auto add = [&](const std::string& name_in_file, StoredEntry entry) {
    const std::string name = renamed(name_in_file, options.renames);
    if (!is_chosen(options, name)) return;
    entry.number = entries.size();
    entry.name_in_file = name_in_file;
    entry.is_generator = generators.contains(name_in_file);
    entry.differing = differing.contains(name_in_file);
    if (const auto [other, is_new] = entries.emplace(name, std::move(entry)); !is_new) {
      throw UsageError(cat("after the renames, both ", other->second.name_in_file, " and ",
                           name_in_file, " are called ", printable(name)));
    }
  };

  std::unordered_map<std::uint64_t, std::size_t> region_at;
  std::vector<bool> is_shared(contents.tensors.size());
  for (std::size_t i = 0; i < contents.tensors.size(); ++i) {
    const IndexRow& row = contents.tensors[i];
    const bool empty = element_count(row.shape) == 0;
    const std::size_t region = empty ? i : region_at.emplace(row.offset, i).first->second;
    if (region != i) is_shared[region] = true;
    add(row.name, {.tensor = &row, .region = region});
  }
  for (auto& [name, entry] : entries) entry.has_aliases = is_shared[entry.region];
  for (const auto& [name, value] : contents.values) add(name, {.value = &value});
  for (const std::string& name : contents.entries.per_rank) add(name, {});
  return entries;
}

}  // namespace relight::detail
