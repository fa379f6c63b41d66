// How long it takes to list a run of 1,000 checkpoints and to resume it, and what a save costs when
// 5,000 are kept.
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <iostream>

#include "base/clock.hpp"
#include "base/hash.hpp"
#include "base/subprocess.hpp"
#include "relight/relight.hpp"
#include "store/directory.hpp"
#include "store/file.hpp"

namespace {

using namespace relight;
using namespace relight::detail;

constexpr int checkpoints = 1000;
constexpr int rounds = 7;

struct Job {
  explicit Job(const std::filesystem::path& directory)
      : run(Communicator::solo(), directory,
            {.save_every = {.steps = 1},
             .keep = {.last = checkpoints, .best = 3, .metric = "loss"}}) {
    run.track("weights", view(weights)).resume();
  }

  std::vector<float> weights = std::vector<float>(1 << 16);
  Run run;
};

void drop_from_cache(const std::filesystem::path& directory) {
  for (const std::filesystem::path& path : list_directory(directory)) {
    ::posix_fadvise(File(path, O_RDONLY).descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

void measure(const std::filesystem::path& directory) {
  {
    Job job(directory);
    while (job.run.step() < checkpoints) {
      job.run.report("loss", python_random().random());
      job.run.end_step();
    }
  }
  const std::map<std::string, std::function<bool()>> tasks = {
      {"relight ls",
       [&] {
         const auto listing = output_of({"relight", "ls", directory}, std::chrono::minutes(5));
         return listing && std::ranges::count(*listing, '\n') == checkpoints + 1;
       }},
      {"open and resume", [&] { return Job(directory).run.step() == checkpoints; }}};

  std::map<std::string, std::vector<double>> seconds;
  for (int round = 0; round < rounds; ++round) {
    for (const auto& [name, task] : tasks) {
      drop_from_cache(directory);
      for (const char* cache : {", cold", ", warm"}) {
        const Stopwatch stopwatch;
        if (!task()) throw std::runtime_error(name + " gave a wrong result");
        seconds[name + cache].push_back(stopwatch.seconds());
      }
    }
  }
  std::cout << checkpoints << " checkpoints; seconds, median (and worst) of " << rounds << '\n';
  for (auto& [name, times] : seconds) {
    std::ranges::sort(times);
    std::cout << name << ": " << format_fixed(times[rounds / 2], 3) << " ("
              << format_fixed(times.back(), 3) << "), "
              << (times[rounds / 2] < 1 ? "within" : "MISSES") << " the target of 1\n";
  }
}

/// Saves of two runs take turns, of which one keeps one checkpoint and the other `many`.
void measure_saves(const std::filesystem::path& directory, const char* name, const Keep& many) {
  std::vector<float> weights(1 << 14);
  Run small(Communicator::solo(), directory / name / "one",
            {.save_every = {.steps = 1}, .keep = {.last = 1}});
  Run large(Communicator::solo(), directory / name / "many",
            {.save_every = {.steps = 1}, .keep = many});
  const std::array runs = {&small, &large};
  for (Run* run : runs) run->track("weights", view(weights)).resume();
  while (large.step() < 5000) large.end_step();
  std::array<std::vector<double>, 2> seconds;
  for (std::size_t save = 0; save < 600; ++save) {
    const Stopwatch stopwatch;
    runs.at(save % 2)->end_step();
    seconds.at(save % 2).push_back(stopwatch.seconds());
  }
  for (std::vector<double>& times : seconds) std::ranges::sort(times);
  std::cout << "a save of 64 KiB, median ms, with 1 kept: "
            << format_fixed(seconds[0][150] * 1e3, 2) << "; with 5,000 (" << name
            << "): " << format_fixed(seconds[1][150] * 1e3, 2) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2)
    throw std::runtime_error("usage: directory-bench DIRECTORY (needs `relight` on PATH)");
  set_log_handler([](LogLevel, std::string_view) {});
  const std::filesystem::path directory =
      std::filesystem::path(argv[1]) / ("bench-" + unique_token());
  measure(directory);
  measure_saves(directory, "all", {});
  measure_saves(directory, "last", {.last = 5000});
  std::filesystem::remove_all(directory);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
