#pragma once

#include <set>
#include <variant>

#include "bench/results.hpp"

namespace relight::bench {

struct Options {
  std::string directory{};
  std::string workload = "gpt2";
  std::string like{};
  double scale = 1;
  std::string shards = "rows";
  std::string device = "cpu";
  int rounds = 3;
  std::vector<Setting> settings{};
  std::vector<std::string> tasks = {"save", "cold_load", "warm_load", "stall"};
  std::vector<std::string> against = {"raw"};
  std::string keep_file{};
  std::string other_file{};
  std::string json_file{};
  std::string csv_file{};
  std::string plot_file{};
  std::string tensors_file{};
};

/// The options, or the exit status after --help or a mistake, which is printed if `speak` is set.
std::variant<Options, int> parse_options(int argc, char** argv, bool speak);

}  // namespace relight::bench
