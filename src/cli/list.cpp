#include "base/text.hpp"
#include "catalog/retention.hpp"
#include "cli/chart.hpp"
#include "cli/commands.hpp"
#include "store/directory.hpp"

namespace relight::cli {
namespace {

using namespace detail;

Value to_value(const Checkpoint& checkpoint, const std::vector<std::string>& reasons) {
  const RunRecord& record = checkpoint.record;
  return Value::Map{{"step", checkpoint.step()},
                    {"epoch", record.epoch},
                    {"path", checkpoint.path.native()},
                    {"saved_at", format_time(checkpoint.summary.saved_at)},
                    {"bytes", checkpoint.bytes},
                    {"ranks", checkpoint.summary.world_size},
                    {"generation", record.lineage.generation},
                    {"kind", name_of(record.kind)},
                    {"finite", checkpoint.summary.finite},
                    {"metrics", Value::of(record.metrics)},
                    {"kept_because", Value::of(reasons)}};
}

Row to_row(const Checkpoint& checkpoint, const std::vector<std::string>& reasons) {
  std::vector<std::string> metrics;
  for (const auto& [name, value] : checkpoint.record.metrics)
    metrics.push_back(cat(name, '=', value));
  if (!checkpoint.summary.finite) metrics.emplace_back("(not finite)");
  return {cat(checkpoint.step()),
          format_age(unix_time() - checkpoint.summary.saved_at),
          format_bytes(checkpoint.bytes),
          cat(checkpoint.summary.world_size),
          metrics.empty() ? "-" : list_some(metrics, " "),
          reasons.empty() ? "nothing: gc would delete it" : list_some(reasons)};
}

void add_rejected(Result& result, const char* key, const std::vector<Rejected>& files) {
  Value::List list;
  for (const Rejected& file : files) {
    list.emplace_back(Value::Map{{"path", file.path.native()}, {"reason", file.reason}});
    result.lines.push_back(cat(key, ' ', file.path.filename().native(), ": ", file.reason));
  }
  result.json[key] = std::move(list);
}

}  // namespace

Catalog open_run(const std::string& run) {
  if (!names_directory(run)) throw IoError(cat(quote(run), " is not a directory"));
  Catalog catalog = Catalog::scan(run);
  // Such as abandoned/, whose files no policy may judge by themselves.
  const bool is_part_of_run =
      !is_present(catalog.directory / in_run::settings) && !catalog.live.empty() &&
      RunSettings::read(catalog.directory / "..").run_id == catalog.settings.run_id;
  if (is_part_of_run ||
      (catalog.settings.run_id.empty() && catalog.traces_of_checkpoints().empty())) {
    throw IoError(cat(quote(run), " is not the directory of a run"));
  }
  return catalog;
}

Result list_run(const std::string& run, bool plot) {
  const Catalog catalog = open_run(run);
  const auto reasons = reasons_to_keep(catalog.live, catalog.policy());
  Value::List checkpoints;
  std::vector<Row> rows = {{"STEP", "AGE", "SIZE", "RANKS", "METRICS", "KEPT BECAUSE"}};
  for (std::size_t i = 0; i < catalog.live.size(); ++i) {
    checkpoints.push_back(to_value(catalog.live[i], reasons[i]));
    rows.push_back(to_row(catalog.live[i], reasons[i]));
  }
  Result result{{{"run_id", catalog.settings.run_id}, {"checkpoints", std::move(checkpoints)}}};
  add_table(result.lines, std::move(rows));
  add_rejected(result, "unreadable", catalog.unreadable);
  add_rejected(result, "superseded", catalog.superseded_files());
  add_rejected(result, "ignored", catalog.strays);
  for (const char* side : {in_run::damaged, in_run::abandoned}) {
    std::size_t count = 0;
    for (const auto& directory : catalog.side_directories(side))
      count += list_directory(directory).size();
    result.json[side] = count;
    if (count > 0) result.lines.push_back(cat(count, " in ", side, '/'));
  }
  if (plot) add_charts(result, catalog);
  return result;
}

}  // namespace relight::cli
