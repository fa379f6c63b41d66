// Shards over 2 GiB, and the memory that a save or load takes beyond the state.
#include <fstream>
#include <iostream>

#include "fixtures.hpp"

namespace relight::testing {
namespace {

std::int64_t status_mib(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  std::int64_t kib = -1;
  status >> kib;
  EXPECT_GT(kib, 0) << field;
  return kib / 1024;
}

class Large : public EveryMode {
 protected:
  static void expect_bounded_memory(const char* what, const std::function<void()>& action) {
    // Sets the peak back to the present size.
    EXPECT_TRUE(std::ofstream("/proc/self/clear_refs") << "5" << std::flush);
    const std::int64_t before = status_mib("VmRSS:");
    action();
    const std::int64_t extra = status_mib("VmHWM:") - before;
    std::cout << what << " took " << extra << " MiB beyond the state\n";
    EXPECT_LE(extra, 256) << what;
  }

  void round_trip(std::vector<std::uint64_t>& words, State& state) {
    const auto word_at = [&](std::size_t i) {
      return (i * 0x9e3779b97f4a7c15) + static_cast<unsigned>(rank);
    };
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = word_at(i);
    expect_bounded_memory("the save", [&] { save(world, path, state, {.io = io}); });
    std::ranges::fill(words, 0);
    expect_bounded_memory("the load", [&] { load(world, path, state, {.io = io}); });
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < words.size(); ++i) wrong += words[i] != word_at(i) ? 1 : 0;
    EXPECT_EQ(wrong, 0);
  }
};
RELIGHT_IN_EVERY_MODE(Large);

TEST_P(Large, AShardOfMoreThanTwoBillionElements) {
  constexpr std::int64_t huge = (1L << 31) + 4096;
  const std::int64_t bytes = rank == 0 ? huge : 800;
  std::vector<std::uint64_t> words(static_cast<std::size_t>(bytes / 8));
  const std::int64_t offset = rank == 0 ? 0 : huge + (800L * (rank - 1));
  State state;
  state.track("w", TensorView{words.data(), DType::uint8, {bytes}},
              {.placement = Placement::sharded({huge + (800L * (size - 1))}, {offset})});
  round_trip(words, state);
}

TEST_P(Large, TransposedNarrowColumnsLargerThanTheMemoryBound) {
  constexpr std::int64_t rows = 5'000'000;
  std::vector<std::uint64_t> words(rows * 8);
  State state;
  state.track("w", TensorView{words.data(), DType::uint64, {rows, 8}, {1, rows}},
              {.placement = Placement::sharded({rows, 8L * size}, {0, 8L * rank})});
  round_trip(words, state);
}

}  // namespace
}  // namespace relight::testing
