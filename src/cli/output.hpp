#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "relight/value.hpp"

namespace relight::cli {

enum class Status {
  ok = 0,
  /// Damaged, different, or would not resume.
  no = 1,
  usage = 2,
  /// Could not be read or changed.
  failed = 3,
  not_finite = 4,
};

/// What a command found, in both of the forms that it can print.
struct Result {
  Value::Map json{};
  /// Escaped when they are printed, since they hold names from files.
  std::vector<std::string> lines{};
  Status status = Status::ok;
};

using Row = std::vector<std::string>;
/// Appends the rows with their columns aligned.
void add_table(std::vector<std::string>& lines, std::vector<Row> rows);

/// "45s", "3h"
std::string format_age(double seconds);

/// A line on standard error that counts bytes, if that is a terminal and the work takes a while.
class Progress {
 public:
  Progress(std::string label, std::uint64_t total_bytes);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void add(std::uint64_t bytes);

 private:
  std::string label_;
  std::uint64_t total_bytes_;
  std::uint64_t done_bytes_ = 0;
  bool on_terminal_;
  bool shown_ = false;
  detail::Stopwatch since_shown_;
};

}  // namespace relight::cli
