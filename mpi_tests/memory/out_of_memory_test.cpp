// One rank runs out of memory. This is a program of its own, since it replaces operator new.
#include <atomic>
#include <cstdlib>

#include "fixtures.hpp"

namespace {

/// Smaller ones come from memory that the process already has.
constexpr std::size_t least_failing_bytes = 1024;
/// The allocation that finds this at zero fails.
std::atomic<std::int64_t> countdown = -1;

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  const bool fails = bytes >= least_failing_bytes && countdown-- == 0;
  void* memory = fails ? nullptr : std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace relight::testing {
namespace {

class OutOfMemory : public EveryMode {
 protected:
  State fresh_state() {
    State state;
    for (std::size_t i = 0; i < small.size(); ++i) state.track(std::to_string(i), view(small[i]));
    state.track("columns", view(columns, {300, 10}),
                {.placement = Placement::sharded({300, 10L * size}, {0, 10L * rank})});
    state.track("transposed", TensorView{large.data(), DType::uint8, {1024, 1100}, {1, 1024}});
    return state;
  }

  /// Fails each allocation of `work` in turn, on the first and on the last rank.
  void fail_each_allocation(const std::function<void(State&)>& work) {
    for (const int victim : {0, size - 1}) {
      int errors = 0;
      for (std::int64_t nth = 0;; ++nth) {
        State state = fresh_state();
        std::string message;
        countdown = rank == victim ? nth : -1;
        try {
          work(state);
        } catch (const Error& error) {
          message = error.what();
          EXPECT_THAT(message, HasSubstr("memory"));
          ++errors;
        }
        const bool was_hit = countdown.exchange(-1) < 0 && rank == victim;
        const std::uint64_t hash = std::hash<std::string>()(message);
        EXPECT_THAT(all_gather(hash), ::testing::Each(hash)) << message;
        if (sum(was_hit ? 1 : 0) == 0) break;
      }
      EXPECT_GT(errors, 10);
    }
    on_root([&] { EXPECT_THAT(files_in(directory), ElementsAre("state.h5")); });
  }

  std::vector<Bytes> small = std::vector<Bytes>(40, Bytes(100));
  Bytes columns = Bytes(3000);
  Bytes large = Bytes(1024UL * 1100);
};
RELIGHT_IN_EVERY_MODE(OutOfMemory);

TEST_P(OutOfMemory, InASaveIsAnErrorOnEveryRank) {
  fail_each_allocation([&](State& state) { save(world, path, state, {.io = io}); });
}

TEST_P(OutOfMemory, InABackgroundSaveIsAnErrorOnEveryRank) {
  if (io == Io::collective) GTEST_SKIP() << "it has no background saves";
  fail_each_allocation([&](State& state) { save_async(world, path, state, {.io = io}).wait(); });
}

TEST_P(OutOfMemory, WhileTheTensorsMoveInTheFileLeavesNoRankWithTheOldOffsets) {
  if (io != Io::direct) GTEST_SKIP() << "the plan is the same in every mode";
  const Bytes saved = columns = random_bytes(columns.size(), static_cast<std::uint64_t>(rank));
  std::string text;
  State state = fresh_state();
  state.track("text", text);
  for (const int victim : {0, size - 1}) {
    for (std::int64_t nth = 0;; ++nth) {
      // It lies before the tensors.
      text.assign(text.size() > 1 ? 1 : 50'000, 'x');
      countdown = rank == victim ? nth : -1;
      try {
        save(world, path, state, {.io = io});
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr("memory"));
      }
      const bool was_hit = countdown.exchange(-1) < 0 && rank == victim;
      save(world, path, state, {.io = io});
      std::ranges::fill(columns, 0);
      load(world, path, state, {.io = io});
      EXPECT_TRUE(columns == saved);
      if (sum(was_hit ? 1 : 0) == 0 && text.size() > 1) break;
    }
  }
}

TEST_P(OutOfMemory, InALoadIsAnErrorOnEveryRank) {
  save(world, path, fresh_state());
  fail_each_allocation([&](State& state) { load(world, path, state, {.io = io}); });
}

}  // namespace
}  // namespace relight::testing
