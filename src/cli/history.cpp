#include <array>

#include "base/text.hpp"
#include "catalog/control_files.hpp"
#include "cli/commands.hpp"
#include "state/json.hpp"

namespace relight::cli {
namespace {

using namespace detail;

/// The fields worth a place on the line, in order. `--json` has all of them.
constexpr std::array shown_fields = {"trial",  "step",    "file",      "kind",           "metrics",
                                     "bytes",  "seconds", "resumed",   "world_size",     "host",
                                     "git",    "slurm",   "overrides", "changed_config", "moved_to",
                                     "reason", "skipped", "error"};

std::string to_text(std::string_view field, const Value& value) {
  if (field == "bytes" && value.type() == Value::Type::integer)
    return format_bytes(value.as<std::uint64_t>());
  if (field == "seconds" && value.type() == Value::Type::real) return format_fixed(value.real(), 3);
  return value.type() == Value::Type::string ? value.string() : to_plain_json(value);
}

}  // namespace

Result show_history(const std::string& run) {
  History history = read_history(open_run(run).directory);
  std::vector<Row> rows;
  for (const Value& event : history.events) {
    std::vector<std::string> details;
    for (const char* field : shown_fields) {
      const Value* value = event.find(field);
      if (value == nullptr || value->is_null() || *value == Value(Value::Map()) ||
          *value == Value(Value::List()))
        continue;
      details.push_back(cat(field, '=', to_text(field, *value)));
    }
    rows.push_back(
        {event.at("time").string(), event.at("event").string(), list_some(details, "  ")});
  }
  Result result{{{"events", std::move(history.events)}, {"broken_lines", history.broken_lines}}};
  add_table(result.lines, std::move(rows));
  if (history.broken_lines > 0)
    result.lines.push_back(cat(history.broken_lines, " broken lines were skipped"));
  return result;
}

}  // namespace relight::cli
