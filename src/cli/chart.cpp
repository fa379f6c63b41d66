#include "cli/chart.hpp"

#include <cmath>
#include <set>
#include <sstream>

#include "base/text.hpp"
#include "catalog/retention.hpp"

namespace relight::cli {
namespace {

using namespace detail;

constexpr std::size_t chart_columns = 64;
constexpr std::size_t chart_rows = 10;
constexpr std::size_t label_columns = 11;
/// Where several share a cell, the later one shows.
constexpr std::string_view chart_marks = " |.o*";

struct SavedStep {
  Metrics metrics;
  char mark = '.';
};

/// The history that led to the newest checkpoint.
struct Course {
  std::map<std::int64_t, SavedStep> saves;
  std::vector<std::int64_t> restarts;
};

void add_event(Course& course, const Value& event, const Lineage& lineage, bool& has_started) {
  if (event.at("event") == Value("start") && event.find("error") == nullptr) {
    if (std::exchange(has_started, true)) course.restarts.push_back(event.at("step").integer());
  } else if (event.at("event") == Value("save") &&
             lineage.includes(event.at("generation").integer(), event.at("step").integer())) {
    course.saves[event.at("step").integer()] = {event.at("metrics").as<Metrics>()};
  }
}

Course course_of(const Catalog& catalog) {
  Course course;
  bool has_started = false;
  for (const Value& event : read_history(catalog.directory).events) {
    try {
      add_event(course, event, catalog.live.back().record.lineage, has_started);
    } catch (const Error&) {
      continue;  // a line that was changed by hand
    }
  }
  for (const Checkpoint& kept : catalog.live) {
    SavedStep& save = course.saves[kept.step()];
    save.metrics.insert(kept.record.metrics.begin(), kept.record.metrics.end());
    save.mark = 'o';
  }
  const auto best_first = ranked(catalog.live, catalog.policy().ranking());
  if (!best_first.empty()) course.saves[best_first.front()->step()].mark = '*';
  return course;
}

/// Which of `count` cells a number from `low` to `high` falls into.
std::size_t cell_of(double number, double low, double high, std::size_t count) {
  // In halves, since the difference of two finite numbers may not be finite.
  const double span = (high / 2) - (low / 2);
  const double share = span > 0 ? std::clamp(((number / 2) - (low / 2)) / span, 0.0, 1.0) : 0;
  return static_cast<std::size_t>(std::lround(share * static_cast<double>(count - 1)));
}

std::string margin(std::string_view label) {
  return cat(std::string(label_columns - std::min(label.size(), label_columns), ' '), label, ' ');
}

std::string rounded(double number) {
  std::ostringstream text;
  text.precision(4);
  text << number;
  return text.str();
}

class Canvas {
 public:
  Canvas(const Course& course, std::size_t rows) : rows_(rows, std::string(chart_columns, ' ')) {
    last_step_ = course.saves.rbegin()->first;
    for (const std::int64_t step : course.restarts) {
      for (std::size_t row = 0; row < rows && step <= last_step_; ++row) put(step, row, '|');
    }
  }

  void put(std::int64_t step, std::size_t row, char mark) {
    char& cell = rows_[row][cell_of(static_cast<double>(step), 0, static_cast<double>(last_step_),
                                    chart_columns)];
    if (chart_marks.find(mark) > chart_marks.find(cell)) cell = mark;
  }

  void print(std::vector<std::string>& lines, std::string_view top, std::string_view bottom) const {
    for (std::size_t row = rows_.size(); row-- > 0;) {
      const std::string_view lower = row == 0 ? bottom : "";
      std::string& line = lines.emplace_back(margin(row + 1 == rows_.size() ? top : lower));
      line += rows_[row];
      line.erase(line.find_last_not_of(' ') + 1);
    }
  }

 private:
  std::vector<std::string> rows_;
  std::int64_t last_step_ = 0;
};

void draw_metric(std::vector<std::string>& lines, const Course& course, const std::string& name) {
  std::map<std::int64_t, double> points;
  std::set<double> values;
  std::vector<std::string> not_finite;
  for (const auto& [step, save] : course.saves) {
    const auto found = save.metrics.find(name);
    if (found == save.metrics.end()) continue;
    if (std::isfinite(found->second)) {
      values.insert(points[step] = found->second);
    } else {
      not_finite.push_back(cat(step));
    }
  }
  lines.emplace_back();
  lines.push_back(not_finite.empty() ? name
                                     : cat(name, ", not finite at step ", list_some(not_finite)));
  if (values.empty()) return;
  const double low = *values.begin();
  const double high = *values.rbegin();
  const std::size_t rows = low < high ? chart_rows : 1;
  Canvas canvas(course, rows);
  for (const auto& [step, value] : points)
    canvas.put(step, cell_of(value, low, high, rows), course.saves.at(step).mark);
  canvas.print(lines, rounded(high), rounded(low));
}

}  // namespace

void add_charts(Result& result, const Catalog& catalog) {
  if (catalog.live.empty()) return;
  const Course course = course_of(catalog);
  std::set<std::string> names;
  Value::List saves;
  Canvas all_saves(course, 1);
  for (const auto& [step, save] : course.saves) {
    for (const auto& [name, value] : save.metrics) names.insert(name);
    all_saves.put(step, 0, save.mark);
    saves.emplace_back(Value::Map{
        {"step", step}, {"metrics", Value::of(save.metrics)}, {"kept", save.mark != '.'}});
  }
  result.json["saves"] = std::move(saves);
  result.json["restarts"] = Value::of(course.restarts);

  for (const std::string& name : names) draw_metric(result.lines, course, name);
  result.lines.emplace_back();
  all_saves.print(result.lines, "saves", "");
  const std::string last = cat(course.saves.rbegin()->first);
  result.lines.push_back(
      cat(margin("step"), '0', std::string(chart_columns - 1 - last.size(), '-'), last));
  result.lines.push_back(margin("") + "* best   o kept   . deleted   | restarted here");
}

}  // namespace relight::cli
