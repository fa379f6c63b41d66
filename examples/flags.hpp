#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

struct Flags {
  std::string directory;
  std::string data;
  std::int64_t steps = 200;
  std::int64_t save_every = 50;
  bool save_auto = false;
  std::int64_t local_every = 0;
  std::string local_directory = "/dev/shm";
  std::uint64_t seed = 1;
  std::size_t global_batch = 12;
  std::string io = "auto";
  bool shard_optimizer = false;
  bool lenient = false;
  bool require_exact = false;
  bool async = false;
  int streams = 0;
  std::string device = "cpu";
  std::optional<std::int64_t> stop_after;
  std::string trace;
  int keep_last = 0;
  int keep_best = 0;
  int promote_every = 0;
  std::string from = "latest";
  std::string config;
  std::vector<std::string> overrides;
  std::string trial;
};

/// The flags, or the exit status after --help or a mistake, which is printed if `speak` is set.
std::variant<Flags, int> parse_flags(int argc, char** argv, bool speak);
