#include "cli/comparison.hpp"

#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "state/conditions.hpp"
#include "state/difference.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::cli {
namespace {

using namespace detail;

std::uint64_t count_differing(const FlatState& a, const FlatState& b, const std::string& name,
                              Progress& progress) {
  const StoredBytes& first = a.tensors.at(name);
  const std::size_t width = element_bytes(first.dtype);
  std::uint64_t count = 0;
  for_each_block(
      {0, byte_count(first.dtype, first.shape)}, inspection_block_bytes, [&](Range block) {
        const std::string x = a.reader.file().read_at(first.offset + block.begin, block.size());
        const std::string y =
            b.reader.file().read_at(b.tensors.at(name).offset + block.begin, block.size());
        progress.add(block.size());
        if (x == y) return;
        for (std::size_t at = 0; at < x.size(); at += width)
          count += std::memcmp(&x[at], &y[at], width) != 0 ? 1 : 0;
      });
  return count;
}

}  // namespace

FlatState::FlatState(const std::filesystem::path& path, const std::vector<std::string>& only)
    : reader(path) {
  // Two files with the same damage must not pass for equal, nor damage for a difference.
  if (const Findings findings = verify_data(reader); !findings.damaged.empty()) {
    throw_damaged(reader.file().path(), list_some(findings.damaged));
  }
  const auto is_chosen = [&](const std::string& name) {
    tracked_names.insert(unescape(tracked_part(name)));
    if (name == conditions_name || is_record(name)) return false;
    return only.empty() || std::ranges::count(only, unescape(tracked_part(name))) > 0;
  };
  const Contents& contents = reader.contents();
  if (only.empty()) values["(step)"] = contents.summary.step;
  for (const IndexRow& row : contents.tensors.rows()) {
    const std::string name(row.name);
    if (is_chosen(name)) tensors[name] = {row.dtype, row.shape, row.offset};
  }
  for (const auto& [name, value] : contents.values) {
    if (is_chosen(name)) values[name] = value;
  }
  add_rows(is_chosen);
}

void FlatState::add_rows(const std::function<bool(const std::string&)>& is_chosen) {
  for (std::size_t rank = 0; rank < reader.contents().rows.size(); ++rank) {
    RankDocument own = reader.document(rank);
    for (auto& [name, value] : own.values) {
      if (is_chosen(name)) values[on_rank(name, rank)] = std::move(value);
    }
    for (const auto& [name, tensor] : own.tensors) {
      const std::string at =
          tensor.origin == Box::whole(tensor.shape).offset ? "" : describe(tensor.origin);
      if (is_chosen(name)) tensors[on_rank(name + at, rank)] = reader.bytes_of(rank, tensor);
    }
  }
}

Value::Map tensor_differences(const FlatState& a, const FlatState& b) {
  Value::Map found;
  Progress progress("comparing", a.reader.file_bytes());
  for (const auto& [name, first] : a.tensors) {
    const auto second = b.tensors.find(name);
    if (second == b.tensors.end()) {
      found[name] = "only in the first";
    } else if (first.dtype != second->second.dtype || first.shape != second->second.shape) {
      found[name] = describe(first.dtype, first.shape) + " -> " +
                    describe(second->second.dtype, second->second.shape);
    } else if (const std::uint64_t count = count_differing(a, b, name, progress); count > 0) {
      found[name] = cat(count, " of ", element_count(first.shape), " elements differ");
    }
  }
  for (const auto& [name, second] : b.tensors) {
    if (!a.tensors.contains(name)) found[name] = "only in the second";
  }
  return found;
}

Value::Map value_differences(const Value& a, const Value& b) {
  Value::Map found;
  for (const auto& [path, before, after] : differences(a, b)) {
    if (before && after) {
      found[path] = abbreviate(*before) + " -> " + abbreviate(*after);
    } else {
      found[path] = before ? "only in the first" : "only in the second";
    }
  }
  return found;
}

}  // namespace relight::cli
