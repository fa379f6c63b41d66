#include <algorithm>

#include "base/text.hpp"
#include "bench/results.hpp"

namespace relight::bench {
namespace {

constexpr int row_height = 20;
constexpr int bar_width = 420;

std::string text_at(double x, int y, std::string_view text, std::string_view attributes = "") {
  std::string escaped;
  for (const char letter : detail::printable(text)) {
    const bool is_markup = letter == '<' || letter == '>' || letter == '&';
    escaped += is_markup ? detail::cat("&#", int{letter}, ';') : std::string(1, letter);
  }
  return detail::cat("<text x='", x, "' y='", y, "'", attributes, '>', escaped, "</text>\n");
}

}  // namespace

/// A group of bars for each task, each group to its own scale.
std::string to_svg(const Results& results) {
  std::map<std::string, double> longest;
  int left = 200;
  for (const Series& series : results.all) {
    longest[series.task] = std::max(longest[series.task], median(series.seconds));
    left = std::max(left, 30 + (7 * static_cast<int>(series.contender.size())));
  }
  int y = row_height;
  std::string body = text_at(10, y, results.title + "; median seconds");
  std::string task;
  for (const Series& series : results.all) {
    if (std::exchange(task, series.task) != series.task) {
      body += text_at(10, y += 3 * row_height / 2, task, " font-weight='bold'");
    }
    const double width = bar_width * median(series.seconds) / longest[task];
    body += text_at(left - 8, y += row_height, series.contender, " text-anchor='end'");
    body +=
        detail::cat("<rect x='", left, "' y='", y - 12, "' width='", width, "' height='15' fill='",
                    series.contender.starts_with("relight") ? "#d9480f" : "#868e96", "'/>\n");
    std::ostringstream seconds;
    seconds.precision(3);
    seconds << median(series.seconds);
    body += text_at(left + width + 6, y, seconds.str());
  }
  return detail::cat("<svg xmlns='http://www.w3.org/2000/svg' width='", left + bar_width + 80,
                     "' height='", y + row_height, "' font-family='sans-serif' font-size='12'>\n",
                     "<rect width='100%' height='100%' fill='white'/>\n", body, "</svg>\n");
}

}  // namespace relight::bench
