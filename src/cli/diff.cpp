#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/inspector.hpp"
#include "state/conditions.hpp"
#include "state/difference.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::cli {
namespace {

using namespace detail;

/// A checkpoint's training state, flat. A rank's own entries have its number in their names.
struct Side {
  Side(const std::string& checkpoint, const std::vector<std::string>& only)
      : inspector(find_checkpoint(checkpoint)) {
    // Two files with the same damage must not pass for equal, nor damage for a difference.
    if (const Findings findings = inspector.verify(); !findings.damaged.empty()) {
      throw_damaged(inspector.file().path(), list_some(findings.damaged));
    }
    const auto is_chosen = [&](const std::string& name) {
      tracked_names.insert(unescape(tracked_part(name)));
      return only.empty() || std::ranges::count(only, unescape(tracked_part(name))) > 0;
    };
    const Contents& contents = inspector.contents();
    if (only.empty()) values["(step)"] = contents.summary.step;
    for (const IndexRow& row : contents.tensors) {
      if (is_chosen(row.name)) tensors[row.name] = {row.dtype, row.shape, row.offset};
    }
    for (const auto& [name, value] : contents.values) {
      if (is_chosen(name) && name != conditions_name) values[name] = value;
    }
    for (std::size_t rank = 0; rank < contents.rows.size(); ++rank) {
      RankDocument own = inspector.document(rank);
      for (auto& [name, value] : own.values) {
        if (is_chosen(name) && name != conditions_name)
          values[on_rank(name, rank)] = std::move(value);
      }
      for (const auto& [name, tensor] : own.tensors) {
        const std::string at =
            tensor.origin == Box::whole(tensor.shape).offset ? "" : describe(tensor.origin);
        if (is_chosen(name)) tensors[on_rank(name + at, rank)] = inspector.bytes_of(rank, tensor);
      }
    }
  }

  Inspector inspector;
  std::set<std::string> tracked_names;
  std::map<std::string, StoredBytes> tensors;
  Value::Map values;
};

std::uint64_t count_differing(const Side& a, const Side& b, const std::string& name,
                              Progress& progress) {
  const StoredBytes& first = a.tensors.at(name);
  const std::size_t width = element_bytes(first.dtype);
  std::uint64_t count = 0;
  for_each_block(
      {0, byte_count(first.dtype, first.shape)}, inspection_block_bytes, [&](Range block) {
        const std::string x = a.inspector.file().read_at(first.offset + block.begin, block.size());
        const std::string y =
            b.inspector.file().read_at(b.tensors.at(name).offset + block.begin, block.size());
        progress.add(block.size());
        if (x == y) return;
        for (std::size_t at = 0; at < x.size(); at += width)
          count += std::memcmp(&x[at], &y[at], width) != 0 ? 1 : 0;
      });
  return count;
}

Value::Map tensor_differences(const Side& a, const Side& b) {
  Value::Map found;
  Progress progress("comparing", a.inspector.file_bytes());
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

Value config_of(const Side& side) {
  const Value& config = side.inspector.contents().config;
  return config.is_null() ? Value::Map() : config.at("resolved");
}

}  // namespace

Result diff(const std::string& first, const std::string& second,
            const std::vector<std::string>& only) {
  const Side a(first, only);
  const Side b(second, only);
  for (const std::string& name : only) {
    if (!a.tracked_names.contains(name) && !b.tracked_names.contains(name)) {
      throw UsageError(cat("neither checkpoint has ", quote(name)));
    }
  }
  Result result{{{"tensors", tensor_differences(a, b)},
                 {"values", value_differences(a.values, b.values)},
                 {"config", value_differences(config_of(a), config_of(b))}}};
  for (const auto& [key, label] :
       {std::pair("tensors", "tensor"), {"values", "value"}, {"config", "config"}}) {
    for (const auto& [name, how] : result.json[key].map())
      result.lines.push_back(cat(label, ' ', name, ": ", how.string()));
  }
  const bool same = result.json["tensors"].map().empty() && result.json["values"].map().empty();
  result.json["same_state"] = same;
  result.lines.emplace_back(same ? "The training state is the same."
                                 : "The training state differs.");
  result.status = same ? Status::ok : Status::no;
  return result;
}

}  // namespace relight::cli
