#include "catalog/retention.hpp"

#include <thread>

#include "catalog/housekeeping.hpp"
#include "support/job.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

/// Checkpoints at steps 1, 2, ... from words: a loss or `-`, then any of `p`ermanent, pi`n`ned,
/// `r`ecovery and `x` for not finite. Gives each one's reasons, or `-`.
std::string kept(const std::string& words, const detail::Policy& policy) {
  std::vector<detail::Checkpoint> checkpoints;
  std::istringstream in(words);
  for (std::string word; in >> word;) {
    const auto has = [&](char flag) { return word.find(flag) != std::string::npos; };
    detail::Checkpoint checkpoint{
        .summary = {.step = std::ssize(checkpoints) + 1, .finite = !has('x')},
        .record = {.permanent = has('p')},
        .is_recovery = has('r'),
        .pinned = has('n')};
    if (word[0] != '-') checkpoint.record.metrics["loss"] = word[0] - '0';
    checkpoints.push_back(checkpoint);
  }
  std::string result;
  for (const Names& reasons : detail::reasons_to_keep(checkpoints, policy)) {
    result += result.empty() ? "" : " | ";
    for (const std::string& reason : reasons)
      result += (&reason == reasons.data() ? "" : ", ") + reason;
    if (reasons.empty()) result += "-";
  }
  return result;
}

TEST(Retention, IsAUnionOfRules) {
  EXPECT_EQ(kept("- -", {}), "no rule deletes | newest, no rule deletes");
  EXPECT_EQ(kept("- - -", {{.last = 2}}), "- | last 2 | newest, last 2");
  EXPECT_EQ(kept("5 3 - 3 4 9", {{.best = 2, .metric = "loss"}}),
            "- | best | - | best #2 | - | newest");
  EXPECT_EQ(kept("5 7 6", {{.last = 1, .metric = "loss", .higher_is_better = true}}),
            "- | best | newest, last 1");
  EXPECT_EQ(kept("- - -", {{.best = 2, .metric = "loss"}}),
            "- | none has loss | newest, none has loss");
  EXPECT_EQ(kept("- -p - - -", {{.promote_every = 2}}),
            "- | permanent | until the next promotion | until the next promotion | newest, until "
            "the next promotion");
  EXPECT_EQ(kept("- - - -p", {{.last = 2, .promote_every = 4}}),
            "- | last 2 | last 2 | newest, permanent");
  EXPECT_EQ(kept("-n -p - -", {{.last = 1}}), "pinned | permanent | - | newest, last 1");
  EXPECT_EQ(kept("- - -x -x", {{.last = 1}}), "- | last finite | - | newest, last 1");
  EXPECT_EQ(kept("5 1r 1r 1r", {{.best = 1, .metric = "loss"}}),
            "newest, best | - | recovery | recovery");
  EXPECT_EQ(kept("2 1 3 0 4", {{.last = 1}, {{"loss", false, 3}}}),
            "- | was best by loss | - | - | newest, last 1");
}

using Keeping = RunTest;

TEST_F(Keeping, TheBestIsNeverNanSurvivesRestartsAndTheNewestStays) {
  options.keep = {.best = 3, .metric = "loss"};
  train_with({NAN, 0.7, 0.4});
  EXPECT_EQ(step_of(directory / "best.h5"), 3);
  train_with({0.2});

  Job job(directory, options);
  job.run.resume();
  const RankedCheckpoint best =
      job.step(0.6).saved.value_or(Saved()).best.value_or(RankedCheckpoint());
  EXPECT_EQ(std::tuple(best.step, best.metric, best.path),
            std::tuple(4, 0.2, directory / step_file(4)));
  EXPECT_EQ(job.run.train_state().best_metric, 0.2);
  EXPECT_THAT(warnings.other_lines,
              Contains("best by loss: step 4 (0.2), step 3 (0.4), step 5 (0.6)"));
  job.step(9);
  EXPECT_EQ(steps_in(directory), Steps({3, 4, 5, 6}));
  EXPECT_EQ(step_of(directory / "best.h5"), 4);
  EXPECT_EQ(step_of(directory / "last.h5"), 6);
}

TEST_F(Keeping, AnInfinityOnPurposeHidesNeitherANanNorAnotherInfinity) {
  for (const double fault : {std::nan(""), HUGE_VAL}) {
    const std::filesystem::path folder = directory / std::to_string(fault);
    std::vector<double> mask = {0, -HUGE_VAL};
    std::vector<double> bias = {0};
    Job job(folder, {.save_every = {.steps = 1}, .keep = {.last = 1}});
    job.run.track("mask", view(mask)).track("bias", view(bias)).resume();
    job.train_to(3);
    EXPECT_EQ(steps_in(folder), Steps({3}));
    bias[0] = fault;
    job.train_to(6);
    EXPECT_EQ(steps_in(folder), Steps({3, 6}));
  }
}

TEST_F(Keeping, TheBestStepBetweenTwoSavesIsSavedOrNamed) {
  options = {.save_every = {.steps = 4}, .keep = {.best = 1, .metric = "loss"}};
  train_with({9, 1, 7, 6});
  EXPECT_THAT(warnings.lines,
              ElementsAre(AllOf(HasSubstr("step 2"), HasSubstr("save_on_improvement"))));

  options.save_on_improvement = true;
  train_with({7, 3, NAN, 8});
  train_with({4, 5});
  EXPECT_EQ(steps_in(directory), Steps({6, 8}));
  EXPECT_EQ(step_of(directory / "best.h5"), 6);
  EXPECT_EQ(warnings.lines.size(), 1);
}

TEST_F(Keeping, PromotionCountsScheduledSavesOnlyAcrossRestarts) {
  options = {.save_every = {.steps = 10}, .keep = {.promote_every = 3}};
  for (std::int64_t until = 20; until <= 100; until += 20) {
    options.stop_at_step = until + 3;
    Job job(directory, options);
    job.run.resume();
    job.train_to(until - 5);
    job.run.save();
    job.train_to(until + 3);
    EXPECT_EQ(job.run.finish(), 75);
  }
  EXPECT_EQ(steps_in(directory), Steps({30, 60, 90, 95, 100, 103}));
}

TEST_F(Keeping, TheLastFiniteCheckpointOutlivesTheNanOnes) {
  options.keep = {.last = 3};
  Job job(directory, options);
  job.train_to(2);
  job.weights[0] = NAN;
  job.train_to(8);
  EXPECT_EQ(steps_in(directory), Steps({2, 6, 7, 8}));
  EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("step 3 holds NaN")));
}

TEST_F(Keeping, SavingAStepAgainKeepsItsMetricsPromotionAndPin) {
  options.keep = {.last = 1, .promote_every = 2};
  train_with({0.9, 0.5});
  detail::pin(directory, checkpoint_at(2));

  Job job(directory, options);
  job.run.resume();
  job.run.report("accuracy", 0.8);
  EXPECT_TRUE(job.run.save().value_or(Saved()).permanent);
  const detail::Checkpoint again = detail::Catalog::scan(directory).live.back();
  EXPECT_EQ(again.record.metrics, detail::Metrics({{"accuracy", 0.8}, {"loss", 0.5}}));
  EXPECT_TRUE(again.pinned);
  job.train_to(4);
  EXPECT_TRUE(checkpoint_at(4).record.permanent);
}

TEST_F(Keeping, AMetricBelongsOnlyToTheStepThatReportedIt) {
  options = {.save_every = {.steps = 2}};
  Job job(directory, options);
  job.step(0.1);
  job.step();
  job.step();
  job.step(0.4);
  job.run.report("test", 0.5);
  job.run.finish();
  EXPECT_THAT(checkpoint_at(2).record.metrics, IsEmpty());
  EXPECT_EQ(checkpoint_at(4).record.metrics, detail::Metrics({{"loss", 0.4}, {"test", 0.5}}));
}

TEST_F(Keeping, TheEarlierBestStaysAfterAChangeOfDirection) {
  options.keep = {.best = 1, .metric = "loss"};
  train_with({0.5, 0.1, 0.6});
  options.keep.higher_is_better = true;
  train_with({0.9, 0.05});
  train_with({0.3});
  EXPECT_EQ(steps_in(directory), Steps({2, 4, 6}));
  EXPECT_EQ(step_of(directory / "best.h5"), 4);

  options.keep.metric = "accuracy";
  Job job(directory, options);
  job.run.resume();
  for (const double accuracy : {0.8, 0.9, 0.7}) {
    job.run.report("accuracy", accuracy);
    job.step(0);
  }
  EXPECT_EQ(steps_in(directory), Steps({2, 4, 8, 9}));
}

TEST_F(Keeping, AStateThatHasTurnedNanDoesNotReplaceItsStepsFiniteFile) {
  Job job(directory, options);
  job.step(0.5);
  job.weights[0] = NAN;
  job.run.report("loss", NAN);
  EXPECT_THAT(message_of<UsageError>([&] { job.run.finish(); }), HasSubstr("has turned NaN"));
  EXPECT_TRUE(checkpoint_at(1).summary.finite);
}

TEST_F(Keeping, RecoveryCheckpointsByTime) {
  Job job(directory, {.recovery = {.every = {.time = std::chrono::milliseconds(5)}}});
  std::this_thread::sleep_for(std::chrono::milliseconds(6));
  job.step();
  EXPECT_EQ(steps_in(directory / "recovery"), Steps({1}));
}

TEST_F(Keeping, ARecoveryDirectoryOfItsOwnSurvivesMovesCopiesAndRollbacks) {
  namespace fs = std::filesystem;
  options = {.save_every = {.steps = 4}, .recovery = {{.steps = 1}, directory / "scratch"}};
  const auto resume_and_train = [&](const char* run, std::int64_t last_step) {
    Job job(directory / run, options);
    const std::int64_t step = job.run.resume().step;
    job.train_to(last_step);
    return step;
  };
  resume_and_train("first", 5);
  fs::rename(directory / "scratch", options.recovery.directory = directory / "new scratch");
  fs::rename(directory / "first", directory / "run");
  EXPECT_EQ(resume_and_train("run", 6), 5);

  fs::copy(directory / "run", directory / "copy", fs::copy_options::recursive);
  EXPECT_EQ(resume_and_train("copy", 11), 4);
  EXPECT_EQ(resume_and_train("run", 10), 6);

  // As from a login node, which does not see the disk.
  fs::rename(options.recovery.directory, directory / "out of sight");
  detail::Catalog catalog = detail::Catalog::scan(directory / "run");
  {
    detail::DirectoryLock lock(catalog.directory, {});
    detail::roll_back(lock, catalog, detail::Checkpoint(catalog.live.at(0)));
  }
  fs::rename(directory / "out of sight", options.recovery.directory);
  EXPECT_EQ(resume_and_train("run", 0), 4);
}

TEST_F(Keeping, RecoveryCheckpointsAreTwoDeepAndResumeTakesTheNewestOfBothKinds) {
  for (const bool elsewhere : {false, true}) {
    const std::filesystem::path run = directory / (elsewhere ? "b" : "a");
    options = {.save_every = {.steps = 10},
               .recovery = {{.steps = 2}, elsewhere ? directory / "scratch" : ""}};
    for (const auto& [resumed, until] : {std::pair(0, 7), {6, 11}, {10, 17}, {16, 16}}) {
      Job job(run, options);
      EXPECT_EQ(job.run.resume().step, resumed);
      job.train_to(until);
    }
    EXPECT_EQ(steps_in(run), Steps({10}));
    EXPECT_EQ(step_of(run / "last.h5"), 10);
    EXPECT_EQ(steps_in(elsewhere ? directory / "scratch" / files_in(directory / "scratch").at(0)
                                 : run / "recovery"),
              Steps({14, 16}));
    EXPECT_EQ(step_of(find_checkpoint(run)), 16);
  }
  EXPECT_FALSE(Job(directory / "c", options).run.resume().resumed)
      << "it shares b's recovery directory";

  options.recovery.directory.clear();
  Job moved(directory / "b", options);
  EXPECT_EQ(moved.run.resume().step, 16);
  moved.run.finish();
  EXPECT_EQ(steps_in(directory / "b"), Steps({10, 16}));
}

TEST_F(Keeping, LinksAreHardElseSymbolicElseCopies) {
  options.keep = {.last = 1, .metric = "loss"};
  Job job(directory, options);
  Names refused;
  const Intercept limits(directory, [&](const SystemCall& call) {
    return std::ranges::count(refused, call.name) > 0 ? EPERM : 0;
  });
  const auto kinds = [&](const char* name) {
    EXPECT_EQ(step_of(directory / name), job.run.step());
    return std::pair(std::filesystem::is_symlink(directory / name),
                     std::filesystem::hard_link_count(directory / name));
  };
  job.step(3);
  EXPECT_EQ(kinds("last.h5"), std::pair(false, 3UL));
  refused = {"link"};
  job.step(2);
  EXPECT_EQ(kinds("best.h5"), std::pair(true, 1UL));
  EXPECT_EQ(std::filesystem::read_symlink(directory / "last.h5"), step_file(2));
  refused = {"link", "symlink"};
  job.step(1);
  EXPECT_EQ(kinds("last.h5"), std::pair(false, 1UL));
}

TEST_F(Keeping, APinThatComesAtTheLastMomentHolds) {
  options.keep = {.last = 1};
  Job job(directory, options);
  job.step();
  const detail::Checkpoint first = checkpoint_at(1);
  {
    const Intercept racing(directory, [&](const SystemCall& call) {
      if (call.name == "rename" && call.path.extension() == ".tmp") detail::pin(directory, first);
      return 0;
    });
    job.step();
  }
  EXPECT_EQ(steps_in(directory), Steps({1, 2}));
  detail::unpin(directory, first);
  job.step();
  EXPECT_EQ(steps_in(directory), Steps({3}));
  EXPECT_THAT(message_of<IoError>([&] { detail::pin(directory, first); }),
              HasSubstr("was deleted"));
}

TEST_F(Keeping, NamesFollowTheTemplateAndNoSaveReplacesAnotherStepsFile) {
  options = {.save_every = {.steps = 2}, .file_name = "gpt {epoch:2}.h5"};
  Job job(directory, options);
  Sampler sampler(solo, {.size = 10, .global_batch = 2});
  job.run.track("sampler", sampler);
  while (job.run.step() < 6) {
    sampler.next();
    job.step();
  }
  EXPECT_EQ(step_of(directory / "gpt 00.h5"), 2);
  EXPECT_EQ(step_of(directory / "gpt 00-step-4.h5"), 4);
  EXPECT_EQ(step_of(directory / "gpt 01.h5"), 6);
  EXPECT_EQ(job.run.train_state(), (TrainState{.epoch = 1,
                                               .next_iteration = 1,
                                               .global_step = 6,
                                               .samples_seen = 12,
                                               .batch_size_per_rank = 2}));

  for (const char* bad :
       {"model.h5", "{step}", "a/{step}.h5", ".{step}.h5", "{loss}.h5", "{step:x}.h5", "{step.h5",
        "{epoch}{step}.h5", "{step}}.h5", "{step:99}.h5", "{steps}.h5"}) {
    EXPECT_THAT(message_of<UsageError>([&] { Job(directory / "other", {.file_name = bad}); }),
                HasSubstr(bad));
  }
}

}  // namespace
}  // namespace relight::testing
