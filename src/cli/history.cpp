#include <array>

#include "base/text.hpp"
#include "catalog/launches.hpp"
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

void add_time_account(Result& result, const TimeAccount& account) {
  const std::array<std::tuple<const char*, const char*, double>, 5> shares = {
      {{"kept", "training that was kept", account.kept},
       {"redone", "work done twice", account.redone},
       {"saving", "saving", account.saving},
       {"restarting", "restarting", account.restarting},
       {"waiting", "waiting", account.waiting}}};
  Value::Map seconds = {{"total", account.total()}};
  std::vector<Row> rows;
  for (const auto& [key, words, spent] : shares) {
    seconds[key] = spent;
    const double percent = spent > 0 ? 100 * spent / account.total() : 0;
    rows.push_back({cat("  ", words), format_duration(spent), format_fixed(percent, 1) + "%"});
  }
  result.json["seconds"] = std::move(seconds);
  result.lines.emplace_back();
  result.lines.push_back(cat("Where the time went (", format_duration(account.total()), "):"));
  add_table(result.lines, std::move(rows));
}

}  // namespace

Result show_history(const std::string& run) {
  const std::filesystem::path directory = open_run(run).directory;
  History history = read_history(directory);
  const TimeAccount account(list_stretches(history, JobProgress::read(directory)));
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
  add_time_account(result, account);
  return result;
}

}  // namespace relight::cli
