#include "cli/output.hpp"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "base/text.hpp"

namespace relight::cli {
namespace {

std::size_t characters_in(const std::string& text) {
  return static_cast<std::size_t>(
      std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; }));
}

}  // namespace

void add_table(std::vector<std::string>& lines, std::vector<Row> rows) {
  std::vector<std::size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = detail::printable(row[i]);
      widths[i] = std::max(widths[i], characters_in(row[i]));
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += row[i] + std::string(widths[i] + 2 - characters_in(row[i]), ' ');
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string format_age(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::clamp(seconds, 0.0, 1e15));
  if (whole < 120) return detail::cat(whole, 's');
  if (whole < 2 * 3600) return detail::cat(whole / 60, 'm');
  return whole < 48 * 3600 ? detail::cat(whole / 3600, 'h') : detail::cat(whole / (24 * 3600), 'd');
}

Progress::Progress(std::string label, std::uint64_t total_bytes)
    : label_(std::move(label)),
      total_bytes_(total_bytes),
      on_terminal_(::isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (shown_) std::cerr << "\r\x1b[K" << std::flush;
}

void Progress::add(std::uint64_t bytes) {
  done_bytes_ += bytes;
  constexpr std::uint64_t worth_showing = 64 << 20;
  if (!on_terminal_ || total_bytes_ < worth_showing || (shown_ && since_shown_.seconds() < 0.1))
    return;
  shown_ = true;
  since_shown_ = {};
  std::cerr << "\r\x1b[K" << detail::printable(label_) << ": " << detail::format_bytes(done_bytes_)
            << " of " << detail::format_bytes(total_bytes_) << std::flush;
}

}  // namespace relight::cli
