#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/comparison.hpp"

namespace relight::cli {
namespace {

using namespace detail;

Value config_of(const FlatState& side) {
  const Value& config = side.reader.contents().config;
  return config.is_null() ? Value::Map() : config.at("resolved");
}

}  // namespace

Result diff(const std::string& first, const std::string& second,
            const std::vector<std::string>& only) {
  const FlatState a(find_checkpoint(first), only);
  const FlatState b(find_checkpoint(second), only);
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
