// Ranks that make different collective calls.
#include <thread>

#include "fixtures.hpp"
#include "support/job.hpp"

namespace relight::testing {
namespace {

class Disagreement : public MpiTest {
 protected:
  void SetUp() override {
    if (size == 1) GTEST_SKIP() << "needs two ranks";
  }

  /// Each rank goes on with its own call until it hears of the other's.
  std::string error_of(const std::function<void()>& first, const std::function<void()>& others) {
    return agreed_error<UsageError>([&] {
      for (int call = 0; call < 2; ++call) rank == 0 ? first() : others();
    });
  }

  Warnings warnings;
};

TEST_F(Disagreement, AnUnevenLoopNamesBothSidesAndNeverFinishes) {
  for (const int save_every : {2, 4, 5}) {
    Job job(directory / std::to_string(save_every), {.save_every = {.steps = save_every}}, world);
    job.run.resume();
    job.train_to(5);
    const std::string message = agreed_error<UsageError>([&] {
      if (rank == 0) job.step();
      job.run.finish();
    });
    EXPECT_THAT(message, HasSubstr("rank 1 called finish at step 5, rank 0 end_step at step 6"));
    EXPECT_EQ(agreed_error<UsageError>([&] { job.run.finish(); }), message);
  }
}

TEST_F(Disagreement, OneRankAloneMakesACallOfTheRun) {
  const std::map<std::string, std::function<void(relight::Run&)>> calls = {
      {"save", &relight::Run::save},
      {"stop_requested", &relight::Run::stop_requested},
      {"resume", [](relight::Run& run) { run.resume(); }}};
  for (const auto& [name, call] : calls) {
    Job job(directory / name, {}, world);
    job.run.resume();
    job.train_to(3);
    EXPECT_THAT(error_of([&] { call(job.run); }, [&] { job.step(); }),
                HasSubstr("rank 0 called " + name + " at step 3, rank 1 end_step at step 4"));
  }
}

TEST_F(Disagreement, OneRankAloneSavesAFileWhileTheOthersTrain) {
  Job job(directory / "run", {}, world);
  job.run.resume();
  job.train_to(3);
  EXPECT_THAT(error_of([&] { save(world, path, job.run.state()); }, [&] { job.step(); }),
              HasSubstr("rank 1 called end_step at step 4, rank 0 relight's save"));
}

TEST_F(Disagreement, SomeSaveAndSomeLoadAndThenAllCanGoOn) {
  State state;
  EXPECT_THAT(error_of([&] { save(world, path, state); }, [&] { load(world, path, state); }),
              AllOf(HasSubstr("relight's save"), HasSubstr("relight's load")));
  EXPECT_EQ(save(world, path, state, {.step = 3}).step, 3);
}

TEST_F(Disagreement, SomeFinishWhileOthersRunTheirStreams) {
  Job job(directory, {}, world);
  Streams streams(world, {.count = 4});
  const auto run_streams = [&] { streams.for_each(job.run.state(), 0, {}, [](const Stream&) {}); };
  EXPECT_THAT(error_of(run_streams, [&] { job.run.finish(); }),
              HasSubstr("rank 0 Streams' for_each"));
}

TEST_F(Disagreement, AllRanksMayCallFromAnotherThread) {
  int level = 0;
  MPI_Query_thread(&level);
  if (level != MPI_THREAD_MULTIPLE) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  Job job(directory / "run", {}, world);
  job.run.resume();
  std::thread other([&] { EXPECT_EQ(save(world, path, State(), {.step = 3}).step, 3); });
  job.train_to(200);
  other.join();
  EXPECT_EQ(job.run.finish(), 0);
}

}  // namespace
}  // namespace relight::testing
