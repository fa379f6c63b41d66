#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "relight/checkpoint.hpp"

namespace relight::bench {

/// One point of the sweep.
struct Setting {
  Io io = Io::automatic;
  IoTuning tuning{};

  [[nodiscard]] std::string label() const;
  /// Shell lines that make it the default.
  [[nodiscard]] std::vector<std::string> exports() const;
};

/// The slowest rank's seconds, round by round.
struct Series {
  std::string contender{};
  std::string task{};
  /// Whether a speed makes sense.
  bool moves_bytes = true;
  std::vector<double> seconds{};
  /// Rank 0's.
  std::map<std::string, std::vector<double>> phase_seconds{};
  /// The most that any rank has needed beyond what it held before.
  std::uint64_t extra_memory_bytes = 0;
  /// The most system calls that read or write, in any round.
  std::uint64_t calls_per_rank = 0;
  std::uint64_t calls_per_host = 0;
};

struct Results {
  /// The workload and the machine.
  Value::Map about{};
  std::string title{};
  std::uint64_t bytes = 0;
  std::vector<Series> all{};
  std::vector<Setting> settings{};

  Series& of(const std::string& contender, const std::string& task);
  /// The setting with the least time for a save and a cold load together. Null if neither was
  /// timed.
  [[nodiscard]] const Setting* best() const;
};

double median(std::vector<double> numbers);

std::string to_table(const Results& results);
std::string to_json(const Results& results);
std::string to_csv(const Results& results);
std::string to_svg(const Results& results);

}  // namespace relight::bench
