#include "bench/results.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "cli/output.hpp"
#include "state/json.hpp"

namespace relight::bench {
namespace {

using namespace detail;

std::string hint_list(const IoTuning& tuning) {
  std::string list;
  for (const auto& [name, value] : tuning.hints)
    list += cat(list.empty() ? "" : ";", name, '=', value);
  return list;
}

std::string enclosed(std::string_view text, char mark, std::string_view escaped_mark) {
  std::string result(1, mark);
  for (const char letter : text)
    result += letter == mark ? escaped_mark : std::string_view(&letter, 1);
  return result + mark;
}

double gigabytes_per_second(const Results& results, const Series& series) {
  return static_cast<double>(results.bytes) / 1e9 / median(series.seconds);
}

std::string format_seconds(double seconds) {
  if (seconds < 1e-3) return format_fixed(seconds * 1e6, 1) + " us";
  return seconds < 1 ? format_fixed(seconds * 1e3, 1) + " ms" : format_fixed(seconds, 2) + " s";
}

cli::Row row_of(const Results& results, const Series& series) {
  std::string phases;
  for (const auto& [name, seconds] : series.phase_seconds) {
    if (median(seconds) >= 5e-4)
      phases += cat(name, ' ', format_fixed(median(seconds) * 1e3, 0), "  ");
  }
  return {series.task,
          series.contender,
          format_seconds(median(series.seconds)),
          format_seconds(std::ranges::min(series.seconds)),
          format_seconds(std::ranges::max(series.seconds)),
          series.moves_bytes ? format_fixed(gigabytes_per_second(results, series), 2) : "",
          format_bytes(series.extra_memory_bytes),
          cat(series.calls_per_rank),
          cat(series.calls_per_host),
          phases};
}

}  // namespace

std::string Setting::label() const {
  std::string text = cat("relight ", name_of(io));
  if (tuning.alignment_bytes) text += cat(" alignment=", *tuning.alignment_bytes >> 10, "KiB");
  if (tuning.threads) text += cat(" threads=", *tuning.threads);
  return tuning.hints.empty() ? text : text + " " + hint_list(tuning);
}

std::vector<std::string> Setting::exports() const {
  std::vector<std::string> lines = {cat("export RELIGHT_IO=", name_of(io))};
  if (tuning.alignment_bytes)
    lines.push_back(cat("export RELIGHT_ALIGNMENT=", *tuning.alignment_bytes >> 10, "KiB"));
  if (tuning.threads) lines.push_back(cat("export RELIGHT_THREADS=", *tuning.threads));
  if (!tuning.hints.empty())
    lines.push_back("export RELIGHT_HINTS=" + enclosed(hint_list(tuning), '\'', R"('\'')"));
  return lines;
}

Series& Results::of(const std::string& contender, const std::string& task) {
  auto end_of_task = all.end();
  for (auto series = all.begin(); series != all.end(); ++series) {
    if (series->task != task) continue;
    if (series->contender == contender) return *series;
    end_of_task = series + 1;
  }
  return *all.insert(end_of_task, {contender, task});
}

const Setting* Results::best() const {
  const auto cost = [&](const Setting& setting) {
    double seconds = 0;
    for (const Series& series : all) {
      const bool counts = series.task == "save" || series.task == "cold_load";
      if (counts && series.contender == setting.label()) seconds += median(series.seconds);
    }
    return seconds;
  };
  const auto least = std::ranges::min_element(settings, {}, cost);
  return least != settings.end() && cost(*least) > 0 ? &*least : nullptr;
}

double median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return (numbers[(numbers.size() - 1) / 2] + numbers[numbers.size() / 2]) / 2;
}

std::string to_table(const Results& results) {
  std::vector<cli::Row> rows = {{"TASK", "CONTENDER", "MEDIAN", "BEST", "WORST", "GB/S", "MEMORY",
                                 "CALLS/RANK", "CALLS/HOST", "PHASES (MS)"}};
  for (const Series& series : results.all) rows.push_back(row_of(results, series));
  std::vector<std::string> lines = {results.title};
  cli::add_table(lines, std::move(rows));
  if (const Setting* best = results.best()) {
    lines.emplace_back("# The best of these settings:");
    std::ranges::copy(best->exports(), std::back_inserter(lines));
  }
  std::string table;
  for (const std::string& line : lines) table += printable(line) + '\n';
  return table;
}

std::string to_json(const Results& results) {
  Value::List list;
  for (const Series& series : results.all) {
    list.emplace_back(Value::Map{{"contender", series.contender},
                                 {"case", series.task},
                                 {"seconds", Value::of(series.seconds)},
                                 {"phase_seconds", Value::of(series.phase_seconds)},
                                 {"extra_memory_bytes", series.extra_memory_bytes},
                                 {"calls_per_rank", series.calls_per_rank},
                                 {"calls_per_host", series.calls_per_host}});
  }
  Value::Map document = results.about;
  document["results"] = std::move(list);
  document["best"] = results.best() != nullptr ? Value::of(results.best()->exports()) : Value();
  return to_plain_json(document, 2) + '\n';
}

std::string to_csv(const Results& results) {
  std::string csv =
      "case,contender,ranks,bytes,round,seconds,extra_memory_bytes,calls_per_rank,calls_per_host\n";
  for (const Series& series : results.all) {
    for (std::size_t round = 0; round < series.seconds.size(); ++round) {
      csv += cat(series.task, ',', enclosed(printable(series.contender), '"', "\"\""), ',',
                 results.about.at("ranks").integer(), ',', results.bytes, ',', round + 1, ',',
                 series.seconds[round], ',', series.extra_memory_bytes, ',', series.calls_per_rank,
                 ',', series.calls_per_host, '\n');
    }
  }
  return csv;
}

}  // namespace relight::bench
