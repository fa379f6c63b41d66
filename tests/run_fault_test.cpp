// Kills and failing calls in a run's directory.
#include "catalog/control_files.hpp"
#include "catalog/housekeeping.hpp"
#include "support/child.hpp"
#include "support/job.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

namespace fs = std::filesystem;

class RunFaults : public RunTest {
 protected:
  /// Gives `work` and then `check` a copy of the directory, with a kill at each call in turn.
  void kill_at_each_call(const std::function<void(const fs::path&)>& work,
                         const std::function<void(const fs::path&)>& check) {
    const fs::path copy = make_scratch_directory();
    bool killed = true;
    for (int nth = 0; killed && !HasFailure(); ++nth) {
      SCOPED_TRACE("killed at call " + std::to_string(nth));
      fs::remove_all(copy);
      fs::copy(directory, copy, fs::copy_options::recursive);
      killed = Child([&] {
                 int calls = 0;
                 const Intercept fault(copy, [&](const SystemCall& call) {
                   return call.name != "read" && call.name != "open" && calls++ == nth
                              ? std::raise(SIGKILL)
                              : 0;
                 });
                 work(copy);
               }).wait();
      check(copy);
    }
    fs::remove_all(copy);
  }
};

TEST_F(RunFaults, AKillAnywhereInTheFirstSaveAfterGoingBack) {
  options = {.save_every = {.steps = 100}, .keep = {.last = 5, .metric = "loss"}};
  train_to(400);
  const std::string old_200 = read_file(directory / step_file(200));
  Steps resumed;
  kill_at_each_call(
      [&](const fs::path& run) {
        Job job(run, options);
        job.run.resume({.from = Start::at_or_before(100)});
        job.train_to(200);
      },
      [&](const fs::path& run) {
        EXPECT_THAT(step_of(run / "last.h5"), ::testing::AnyOf(200, 400));
        const bool committed = read_file(run / step_file(200)) != old_200;
        resumed.push_back(Job(run, options).run.resume().step);
        EXPECT_EQ(resumed.back(), committed ? 200 : 400);
        EXPECT_EQ(step_of(run / "last.h5"), resumed.back());
        EXPECT_EQ(steps_in(committed ? run / "abandoned" : run),
                  committed ? Steps({200, 300, 400}) : Steps({100, 200, 300, 400}));
        EXPECT_THAT(files_in(run), Not(Contains(HasSubstr(".tmp"))));
      });
  EXPECT_THAT(resumed, AllOf(Contains(400), Contains(200).Times(::testing::Gt(5))));
}

TEST_F(RunFaults, AKillAnywhereInRetentionLosesNothingThatIsWanted) {
  options.keep = {.last = 1, .best = 1, .metric = "loss"};
  train_with({0.5, 0.6});
  kill_at_each_call(
      [&](const fs::path& run) {
        Job job(run, options);
        job.run.resume();
        job.step(0.1);
      },
      [&](const fs::path& run) {
        EXPECT_THAT(step_of(run / "best.h5"), ::testing::AnyOf(1, 3));
        Job job(run, options);
        const bool committed = job.run.resume().step == 3;
        EXPECT_EQ(step_of(run / "best.h5"), committed ? 3 : 1);
        job.step(0.9);
        EXPECT_EQ(steps_in(run), committed ? Steps({3, 4}) : Steps({1, 3}));
      });
}

TEST_F(RunFaults, AKillAnywhereInARollbackLeavesAHistoryWithoutHoles) {
  train_to(4);
  kill_at_each_call(
      [&](const fs::path& run) {
        detail::Catalog catalog = detail::Catalog::scan(run);
        detail::DirectoryLock lock(run, {});
        detail::roll_back(lock, catalog, detail::Checkpoint(catalog.live[1]));
      },
      [&](const fs::path& run) {
        const std::int64_t step = Job(run, options).run.resume().step;
        EXPECT_GE(step, 2);
        EXPECT_EQ(steps_in(run).size(), step);
        EXPECT_EQ(steps_in(run / "abandoned").size(), 4 - step);
        EXPECT_EQ(step_of(run / "last.h5"), step);
      });
}

TEST_F(RunFaults, AfterAnyFailingCallTheSaveCanBeTriedAgainAndCountsOnce) {
  options.keep = {.best = 1, .metric = "loss", .promote_every = 2};
  bool failed = true;
  int nth = 0;
  for (; failed && !HasFailure(); ++nth) {
    const fs::path run = directory / std::to_string(nth);
    Job job(run, options);
    job.step(0.5);
    int calls = 0;
    std::string error;
    try {
      const Intercept fault(run, [&](const SystemCall& call) {
        const bool is_leftover = call.name == "unlink" && !fs::exists(call.path);
        return call.name != "read" && call.name != "open" && !is_leftover && calls++ == nth ? EIO
                                                                                            : 0;
      });
      job.step(0.4);
    } catch (const IoError& thrown) {
      error = thrown.what();
    }
    failed = calls > nth;
    // What follows the commit is tried a second time, so only a failure before it must show.
    if (!error.empty() || !fs::exists(run / step_file(2))) {
      EXPECT_THAT(error, HasSubstr("Input/output error")) << nth;
    } else {
      EXPECT_EQ(step_of(run / "last.h5"), 2) << nth;
    }
    EXPECT_TRUE(job.run.save().value_or(Saved()).permanent) << error;
    job.train_to(4);
    EXPECT_EQ(steps_in(run), Steps({2, 4})) << error;
    EXPECT_EQ(step_of(run / "best.h5"), 2) << error;
  }
  EXPECT_GT(nth, 15);
}

TEST_F(RunFaults, ALineThatAKillCutShortSpoilsNoOtherEvent) {
  train_to(1);
  fs::resize_file(directory / "events.jsonl", fs::file_size(directory / "events.jsonl") - 20);
  train_to(2);
  const detail::History history = detail::read_history(directory);
  EXPECT_EQ(history.broken_lines, 1);
  EXPECT_EQ(history.events.size(), 3);
}

}  // namespace
}  // namespace relight::testing
