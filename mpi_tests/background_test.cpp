#include <atomic>
#include <ctime>
#include <numeric>
#include <thread>

#include "base/memory.hpp"
#include "fixtures.hpp"
#include "support/job.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;

/// Makes the syncs of checkpoints wait or fail.
struct Disk {
  explicit Disk(const std::filesystem::path& directory)
      : intercept(directory, [this](const SystemCall& call) {
          const bool is_checkpoint =
              call.path.extension() == ".tmp" && std::this_thread::get_id() != owner;
          return call.name == "fsync" && is_checkpoint ? verdict.load() : 0;
        }) {}

  std::atomic<int> verdict = 0;
  std::thread::id owner = std::this_thread::get_id();
  Intercept intercept;
};

class BackgroundSaves : public EveryMode {
 protected:
  static constexpr std::int64_t rows = 1024;
  static constexpr std::int64_t columns = 96;

  BackgroundSaves() {
    state.track("rows", view(by_rows, {rows, columns}),
                {.placement = Placement::sharded({rows * size, columns}, {rows * rank, 0}),
                 .steady = true});
    state.track("columns", view(by_columns, {rows, columns}),
                {.placement = Placement::sharded({rows, columns * size}, {0, columns * rank}),
                 .steady = true});
    state.track("replica", view(replica))
        .track("alias", view(replica))
        .track("differing", view(differing));
    state.track("own", TensorView{own.data(), DType::float32, {columns, rows}, {1, columns}},
                {.placement = Placement::per_rank()});
    state.track("count", count);
  }

  void set(int number) {
    for (std::vector<float>* tensor : {&by_rows, &by_columns, &replica, &differing, &own}) {
      std::iota(tensor->begin(), tensor->end(), number + (tensor == &replica ? 0 : 1000 * rank));
    }
    count = number;
  }

  void expect_saved(int number) {
    set(number);
    const auto expected = std::tuple(by_rows, by_columns, replica, differing, own, count);
    set(-1);
    load(world, path, state);
    EXPECT_TRUE(expected == std::tie(by_rows, by_columns, replica, differing, own, count))
        << "the file is not from " << number;
  }

  PendingSave start(const Background& background = {}) {
    return save_async(world, path, state, {.io = io}, background);
  }

  std::vector<float> by_rows = std::vector<float>(rows * columns);
  std::vector<float> by_columns = by_rows;
  std::vector<float> replica = by_rows;
  std::vector<float> own = by_rows;
  std::vector<float> differing = std::vector<float>(7);
  int count = 0;
  Warnings warnings;
  State state;
  Disk disk{directory};
};
INSTANTIATE_TEST_SUITE_P(, BackgroundSaves, ::testing::Values(Io::direct, Io::gather),
                         [](const auto& mode) { return std::string(name_of(mode.param)); });

TEST_P(BackgroundSaves, TheFileHasTheStateOfTheCallWhateverFitsIntoMemory) {
  int number = 0;
  for (const std::uint64_t budget :
       {std::uint64_t{1} << 30, std::uint64_t{500'000}, std::uint64_t{0}}) {
    for (const bool overlapped : {false, true}) {
      set(++number);
      disk.verdict = Intercept::hold;
      // Ranks need not have the same budget.
      const PendingSave pending =
          start({.overlapped = overlapped, .memory_bytes = is_last ? budget : 1 << 30});
      replica.assign(replica.size(), -2);
      if (overlapped) pending.fence();
      set(-3);
      EXPECT_FALSE(pending.ready());
      disk.verdict = 0;
      while (!pending.ready()) std::this_thread::sleep_for(1ms);
      const SaveReport report = pending.wait().value_or(SaveReport());
      EXPECT_LT(report.stall_seconds, report.seconds);
      EXPECT_EQ(report.differing, size > 1 ? Names{"differing"} : Names());
      expect_saved(number);
    }
  }
}

TEST_P(BackgroundSaves, SecondsCountFromTheCallAndSoIncludeTheWaitForTheSaveBefore) {
  disk.verdict = Intercept::hold;
  const PendingSave first = start({.overlapped = true});
  first.fence();
  const std::jthread slow_disk([&] {
    std::this_thread::sleep_for(1s);
    disk.verdict = 0;
  });
  const PendingSave second = start({.overlapped = true});
  // Its commit waits for the fence, so the save outlasts the call.
  std::this_thread::sleep_for(200ms);
  second.fence();
  const SaveReport report = second.wait().value_or(SaveReport());
  EXPECT_LT(report.stall_seconds, report.seconds);
}

TEST_P(BackgroundSaves, UncomparedReplicasComeFromTheLowestRank) {
  set(5);
  save_async(world, path, state, {.io = io, .compare_replicas = false}).wait();
  set(6);
  load(world, path, state);
  EXPECT_EQ(differing[0], 5);
  EXPECT_EQ(replica[0], 5);
}

TEST_P(BackgroundSaves, TheNextWaitsOrIsSkipped) {
  set(1);
  disk.verdict = rank == 0 ? Intercept::hold : 0;
  const PendingSave first = start();
  set(2);
  const PendingSave second = start({.when_busy = WhenBusy::skip});
  EXPECT_TRUE(second.skipped());
  disk.verdict = 0;
  EXPECT_FALSE(second.wait());
  EXPECT_TRUE(std::filesystem::exists(path));
  expect_saved(1);
  EXPECT_FALSE(start({.when_busy = WhenBusy::skip}).skipped());
  set(3);
  EXPECT_FALSE(start().skipped());
  set(4);
  save(world, path, state);
  expect_saved(4);
}

TEST_P(BackgroundSaves, AFailureIsThrownOnceAndLeavesTheEarlierFile) {
  set(1);
  start().wait();
  set(2);
  disk.verdict = rank == 0 ? ENOSPC : 0;
  const PendingSave waited = start();
  EXPECT_THAT(agreed_error<IoError>([&] { waited.wait(); }), HasSubstr("No space"));
  EXPECT_FALSE(start().skipped());
  EXPECT_THAT(agreed_error<IoError>([&] { start(); }), HasSubstr("No space"));
  on_root([&] { EXPECT_EQ(files_in(directory), Names{"state.h5"}); });
  expect_saved(1);
}

TEST_P(BackgroundSaves, AForgottenFenceOrAChangedVersionFailsTheSave) {
  const PendingSave forgotten = start({.overlapped = true});
  if (!is_last) forgotten.fence();
  while (size == 1 && !forgotten.ready()) std::this_thread::sleep_for(1ms);
  EXPECT_THAT(agreed_error<UsageError>([&] { forgotten.wait(); }), HasSubstr("fence()"));

  std::int64_t version = 0;
  std::vector<float> weights(rows * columns);
  TensorView watched = view(weights);
  watched.version = [&] { return version; };
  state.track("watched", watched, {.steady = true});
  const PendingSave raced = start({.overlapped = true});
  version += is_last ? 1 : 0;
  raced.fence();
  EXPECT_THAT(agreed_error<UsageError>([&] { raced.wait(); }),
              HasSubstr("watched changed before the fence"));
  on_root([&] { EXPECT_THAT(files_in(directory), IsEmpty()); });
}

TEST_P(BackgroundSaves, AWriteThatNoVersionShowsNeverReachesTheFile) {
  std::vector<float> weights(1 << 22);
  State raw;
  raw.track("weights", view(weights), {.steady = true});
  int refused = 0;
  for (int attempt = 0; attempt < 8; ++attempt) {
    std::ranges::fill(weights, 1);
    const PendingSave pending =
        save_async(world, path, raw, {.io = GetParam()}, {.overlapped = true});
    weights.back() = -1;
    pending.fence();
    try {
      pending.wait();
      load(world, path, raw);
      EXPECT_EQ(weights.back(), 1);
    } catch (const UsageError& error) {
      EXPECT_THAT(error.what(), HasSubstr("weights changed before the fence"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

TEST_P(BackgroundSaves, AnOlderSaveOfAnotherStateDoesNotLandLast) {
  const PendingSave older = start({.overlapped = true});  // its commit waits for the fence
  int version = 2;
  save(world, path, State().track("version", version));
  older.fence();
  older.wait();
  version = 0;
  load(world, path, State().track("version", version));
  EXPECT_EQ(version, 2);
}

TEST_P(BackgroundSaves, AHundredOverlapTheJobsCollectivesInLevelMemory) {
  const auto resident = [] { return detail::number_in_table("/proc/self/status", "VmRSS:") << 10; };
  std::uint64_t early = 0;
  for (int number = 1; number <= 100; ++number) {
    set(number);
    const PendingSave pending = start({.overlapped = number % 2 == 0});
    for (int i = 0; i < 3; ++i) EXPECT_EQ(sum(1), size);
    pending.fence();
    if (number == 30) early = resident();
  }
  // A leak of the staging area would be 100 MB.
  EXPECT_LT(resident(), early + (16 << 20));
  expect_saved(100);
}

TEST_P(BackgroundSaves, ValuesThatOutgrowTheLayoutAreLaidOutAtALaterCall) {
  std::string text;
  state.track("text", text);
  start().wait();
  text.assign(1 << 20, 'x');
  set(1);
  start().wait();
  text.clear();
  expect_saved(1);
  EXPECT_EQ(text.size(), 1 << 20);
}

TEST_P(BackgroundSaves, WaitingForASlowRankCostsLittleCpu) {
  start().wait();
  disk.verdict = rank == 0 ? Intercept::hold : 0;
  const PendingSave pending = start();
  const std::jthread slow([&] {
    std::this_thread::sleep_for(500ms);
    disk.verdict = 0;
  });
  const std::clock_t before = std::clock();
  pending.wait();
  // Counted in CPU time, which a busy machine does not stretch. Spinning would take all 500 ms.
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 8);
}

TEST_P(BackgroundSaves, ARunReportsEachSaveAtALaterStep) {
  Job job(directory,
          {.save_every = {.steps = 2},
           .keep = {.last = 2, .metric = "loss"},
           .background = Background{.overlapped = true},
           .io = io},
          world);
  job.run.resume();
  Steps reported;
  while (job.run.step() < 9) {
    job.run.fence();
    if (const auto saved = job.step(job.run.step() == 1 ? 0.1 : 0.5).saved) {
      EXPECT_LT(saved->file.step, job.run.step());
      reported.push_back(saved->file.step);
    }
  }
  EXPECT_EQ(job.run.finish(), 0);
  reported.resize(3);
  EXPECT_EQ(reported, Steps({2, 4, 6}));
  EXPECT_EQ(steps_in(directory), Steps({2, 8, 9}));
  for (const int step : {2, 8, 9}) EXPECT_EQ(step_of(directory / step_file(step)), step);
  EXPECT_EQ(step_of(directory / "best.h5"), 2);
}

TEST_P(BackgroundSaves, ARunSkipsOnlyWhatWasNotPromised) {
  Job job(directory,
          {.save_every = {.steps = 1},
           .save_at = {4},
           .background = Background{.when_busy = WhenBusy::skip},
           .io = io},
          world);
  disk.verdict = Intercept::hold;
  job.train_to(3);
  disk.verdict = 0;
  job.train_to(4);
  job.run.finish();
  EXPECT_EQ(steps_in(directory), Steps({1, 4}));
  EXPECT_EQ(warnings.lines.size(), rank == 0 ? 2 : 0);
}

TEST_P(BackgroundSaves, ARunsFailedSaveIsReportedAndNeverTheLatest) {
  const RunOptions options{
      .save_every = {.steps = 1}, .background = Background{.overlapped = true}, .io = io};
  Job job(directory, options, world);
  const auto step = [&] {
    job.run.fence();
    job.step();
  };
  step();
  job.run.save();
  disk.verdict = rank == 0 ? EIO : 0;
  step();
  EXPECT_THAT(agreed_error<IoError>(step), HasSubstr("Input/output error"));
  disk.verdict = 0;
  step();
  EXPECT_THAT(agreed_error<UsageError>([&] { job.step(); }), HasSubstr("fence()"));
  on_root([&] {
    EXPECT_EQ(step_of(find_checkpoint(directory)), 1);
    EXPECT_EQ(step_of(directory / "last.h5"), 1);
  });

  // The last save is made before an earlier one's failure is thrown.
  disk.verdict = rank == 0 ? EIO : 0;
  step();
  agreed_error<IoError>([&] { job.run.finish(); });
  EXPECT_EQ(steps_in(directory), Steps({1, 6}));
  EXPECT_EQ(job.run.finish(), 0);
}

TEST_P(BackgroundSaves, FinishStandsInForTheFenceOnlyIfNothingHasChanged) {
  for (const bool changes : {false, true}) {
    relight::Run run(world, directory / (changes ? "changed" : "same"),
                     {.save_at = {1}, .background = Background{.overlapped = true}, .io = io});
    run.track("w", view(replica), {.steady = true});
    run.end_step();
    // One rank alone may export the state meanwhile.
    if (is_last && size > 1) save(Communicator::solo(), directory / "export.h5", run.state());
    if (changes) replica.back() += 1;
    if (changes) {
      EXPECT_THAT(agreed_error<UsageError>([&] { run.finish(); }),
                  HasSubstr("w changed before the fence"));
    }
    EXPECT_EQ(run.finish(), 0);
  }
}

TEST_P(BackgroundSaves, APromisedSaveIsMadeThoughTheOneBeforeFailed) {
  Job job(directory, {.save_at = {1, 2}, .background = Background(), .io = io}, world);
  disk.verdict = EIO;
  job.step();
  agreed_error<IoError>([&] { job.step(); });
  EXPECT_EQ(steps_in(directory), Steps({2}));
  job.run.finish();
}

TEST_P(BackgroundSaves, ARunThatIsDestroyedAbandonsItsSave) {
  const RunOptions options{
      .save_every = {.steps = 1}, .background = Background{.overlapped = true}, .io = io};
  std::optional<Job> job(std::in_place, directory, options, world);
  job->step();
  // No rank may wait here for the others.
  for (int leaving = 0; leaving < size; ++leaving) {
    if (rank == leaving) job.reset();
    MPI_Barrier(MPI_COMM_WORLD);
  }
  EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("abandoned")));
  EXPECT_THAT(files_in(directory), Not(Contains(::testing::ContainsRegex("\\.(h5|tmp)$"))));
}

TEST_P(BackgroundSaves, AStopWaitsForTheSaveInFlightAndSavesItsOwnStep) {
  Job job(directory, {.save_at = {1}, .background = Background(), .io = io}, world);
  disk.verdict = Intercept::hold;
  job.train_to(2);
  if (is_last) std::raise(SIGTERM);
  const std::jthread slow([&] {
    std::this_thread::sleep_for(50ms);
    disk.verdict = 0;
  });
  EXPECT_TRUE(job.step().stop);
  EXPECT_EQ(steps_in(directory), Steps({1, 3}));
  EXPECT_EQ(job.run.finish(), 75);
}

TEST_F(MpiTest, BackgroundSavesRefuseCollectiveIo) {
  EXPECT_THAT(agreed_error<UsageError>([&] {
                static_cast<void>(save_async(world, path, State(), {.io = Io::collective}));
              }),
              HasSubstr("not thread-safe"));
  agreed_error<UsageError>(
      [&] { Job(directory, {.background = Background(), .io = Io::collective}, world); });
}

}  // namespace
}  // namespace relight::testing
