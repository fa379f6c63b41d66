// Rank 0 alone decides and changes the directory; every rank learns the outcome.
#include <thread>

#include "fixtures.hpp"
#include "support/job.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;

class Runs : public EveryMode {
 protected:
  RunOptions options{.save_every = {.steps = 1}, .keep = {.last = 2, .metric = "loss"}, .io = io};
  Warnings warnings;
};
RELIGHT_IN_EVERY_MODE(Runs);

TEST_P(Runs, MetricsAreRankZerosAndOnlyItChangesTheDirectory) {
  const Intercept watch(directory, [&](const SystemCall& call) {
    const bool changes = call.name == "rename" || call.name == "link" || call.name == "unlink" ||
                         call.name == "lock";
    // MPI-IO has side files of its own.
    const bool ours = call.path.filename().native().find(".tmp.") == std::string::npos;
    EXPECT_FALSE(rank != 0 && changes && ours) << call.name << call.path;
    return 0;
  });
  Job job(directory, options, world);
  job.run.resume();
  for (const double loss : {0.5, 0.1, 0.4, 0.3}) job.step(rank == 0 ? loss : -loss);
  if (rank == 0) job.run.report("test", 1);
  const Saved saved = job.run.save().value_or(Saved());
  EXPECT_EQ(saved.best.value_or(RankedCheckpoint()).step, 2);
  EXPECT_EQ(job.run.train_state().best_metric, 0.1);
  EXPECT_THAT(saved.file.differing, IsEmpty());
  if (rank == 0) job.run.report("late", 1);
  EXPECT_EQ(job.run.finish(), 0);
  EXPECT_EQ(steps_in(directory), Steps({2, 3, 4}));
  EXPECT_EQ(detail::Catalog::scan(directory).live.back().record.metrics.size(), 3);
}

TEST_P(Runs, AllRanksFallBackTogetherAlsoWhenTheySeeFilesLate) {
  std::map<std::filesystem::path, int> looks;
  const Intercept late(directory, [&](const SystemCall& call) {
    const bool is_checkpoint = call.path.extension() == ".h5" || call.path.extension() == ".tmp";
    return rank != 0 && call.name == "open" && is_checkpoint && ++looks[call.path] < 3 ? ENOENT : 0;
  });
  Job first(directory, options, world);
  first.train_to(3);
  first.run.finish();
  on_root([&] { damage_tensor(directory / step_file(3), "model"); });

  Job second(directory, options, world);
  const ResumeReport report = second.run.resume();
  EXPECT_EQ(report.step, 2);
  EXPECT_THAT(report.skipped, ElementsAre(HasSubstr("/state/model")));
  EXPECT_THAT(second.weights, Each(2));
  second.run.finish();
}

TEST_F(MpiTest, OneClockDecidesWhenTimeIsUp) {
  const Warnings quiet;
  Job job(directory, {.save_every = {.time = 40ms}, .recovery = {.every = {.time = 1h}}}, world);
  job.run.resume();
  // Each rank comes to the end of a step at another time.
  for (int step = 0; step < 24; ++step) {
    std::this_thread::sleep_for(step % size == rank ? 15ms : 0ms);
    const std::uint64_t saved = job.step().saved ? 1 : 0;
    EXPECT_THAT(all_gather(saved), Each(saved));
  }
  EXPECT_GE(steps_in(directory).size(), 3);
  job.run.finish();

  Job patient(directory / "patient", {.save_every = {.time = 1h}}, world);
  patient.train_to(50);
  EXPECT_THAT(steps_in(directory / "patient"), IsEmpty());
  patient.run.finish();
}

TEST_F(MpiTest, ARunsErrorsAreTheSameOnEveryRank) {
  const Warnings quiet;
  EXPECT_THAT(
      agreed_error<UsageError>([&] { Job(directory, {.keep = {.best = is_last ? 1 : 0}}, world); }),
      HasSubstr("keep.best needs keep.metric"));
  if (size > 1) {
    EXPECT_THAT(
        agreed_error<UsageError>([&] { Job(directory, {.save_every = {.steps = rank}}, world); }),
        HasSubstr("the same directory and schedule"));
  }
  Job job(directory, {.save_every = {.steps = 1}, .keep = {.last = 1}}, world);
  EXPECT_THAT(agreed_error<IoError>([&] { Job(directory, {.lock_timeout = 0ms}, world); }),
              HasSubstr("locked by"));
  {
    const Intercept fault(directory,
                          [](const SystemCall& call) { return call.name == "link" ? EIO : 0; });
    EXPECT_THAT(agreed_error<IoError>([&] { job.step(); }),
                HasSubstr("step 1 is saved, but tidying up failed"));
  }
  job.step();
  job.run.finish();
  EXPECT_EQ(steps_in(directory), Steps({2}));
}

TEST_F(MpiTest, ARunsDestructorDoesNotCommunicate) {
  std::optional<Job> job(std::in_place, directory, RunOptions(), world);
  if (is_last) job.reset();
  EXPECT_EQ(sum(job ? 0 : 1), 1);
}

TEST_F(MpiTest, SamplesSeenStayRightAfterAResize) {
  const Warnings quiet;
  const auto train = [&](const Communicator& comm, std::size_t batch) {
    Sampler sampler(comm, {.size = 100, .global_batch = batch});
    relight::Run run(comm, directory);
    run.track("sampler", sampler).resume({.world = Match::lenient});
    run.train_state().extras.emplace("first batch", batch);
    for (int step = 0; step < 3; ++step) {
      sampler.next();
      run.end_step();
    }
    run.finish();
    return run.train_state();
  };
  train(world, 12);
  on_ranks(1, [&](const Communicator& comm) {
    EXPECT_EQ(train(comm, 5), (TrainState{.next_iteration = 6,
                                          .global_step = 6,
                                          .samples_seen = 51,
                                          .batch_size_per_rank = 5,
                                          .extras = {{"first batch", 12}}}));
  });
}

}  // namespace
}  // namespace relight::testing
