#include <map>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "state/box.hpp"
#include "state/json.hpp"
#include "state/names.hpp"

namespace relight::cli {
namespace {

using namespace detail;

struct Described {
  Value::Map json;
  Row cells;
};

using Entries = std::map<std::string, Described>;

void add_shared(const Contents& contents, Entries& entries) {
  std::map<std::uint64_t, std::string> first_names;
  for (const IndexRow& row : contents.tensors.rows()) {
    const std::uint64_t bytes = byte_count(row.dtype, row.shape);
    Described& entry =
        entries[std::string(row.name)] = {{{"kind", "tensor"},
                                           {"type", name_of(row.dtype)},
                                           {"shape", Value::of(row.shape)},
                                           {"bytes", bytes},
                                           {"crc32", row.crc}},
                                          {describe(row.dtype, row.shape), format_bytes(bytes)}};
    if (const auto [first, is_new] = first_names.emplace(row.offset, row.name);
        bytes > 0 && !is_new) {
      entry.json["alias_of"] = first->second;
      entry.cells.back() = "= " + first->second;
    }
  }
  for (const auto& [name, value] : contents.values) {
    entries[name] = {{{"kind", "value"}, {"value", value}}, {"value", abbreviate(value)}};
  }
}

void add_per_rank(const EntryLists& lists, Entries& entries) {
  for (const std::string& name : lists.per_rank)
    entries[name] = {{{"kind", "per_rank"}}, {"per rank"}};
  for (const std::string& name : lists.generators)
    entries[name] = {{{"kind", "generator"}}, {"generator, per rank"}};
  for (const std::string& name : lists.differing) {
    entries[name].json["differs_between_ranks"] = true;
    entries[name].cells.emplace_back("differs between ranks");
  }
}

std::vector<Row> tree_of(const Entries& entries) {
  std::vector<Row> rows;
  std::string_view group;
  for (const auto& [name, entry] : entries) {
    const auto key = key_part(name);
    if (key && std::exchange(group, tracked_part(name)) != tracked_part(name))
      rows.push_back({cat(group, '/')});
    Row& row = rows.emplace_back(entry.cells);
    row.insert(row.begin(), key ? cat("  ", *key) : name);
  }
  return rows;
}

}  // namespace

Result show_checkpoint(const std::string& checkpoint) {
  const std::filesystem::path path = find_checkpoint(checkpoint);
  const detail::FileReader reader(path);
  const Contents& contents = reader.contents();
  Entries entries;
  add_shared(contents, entries);
  add_per_rank(contents.entries, entries);

  Result result{{{"path", path.native()},
                 {"bytes", reader.file_bytes()},
                 {"summary", contents.summary.to_value()},
                 {"config", contents.config},
                 {"provenance", contents.provenance},
                 {"entries", Value::Map()}}};
  for (const auto& [name, entry] : entries) result.json["entries"].map()[name] = entry.json;
  result.lines = {cat(path.native(), ": step ", contents.summary.step, ", ",
                      count_of(contents.summary.world_size, "rank"), ", ",
                      format_bytes(reader.file_bytes()), ", saved ",
                      format_time(contents.summary.saved_at))};
  if (!contents.config.is_null() && !contents.config.at("architecture").is_null()) {
    result.lines.push_back("architecture " + abbreviate(contents.config.at("architecture")));
  }
  add_table(result.lines, tree_of(entries));
  return result;
}

}  // namespace relight::cli
