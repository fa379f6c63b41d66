#include "catalog/control_files.hpp"
#include "support/job.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

namespace fs = std::filesystem;
using Resuming = RunTest;

TEST_F(Resuming, OrderIsByStepAndStraysAreLeftAlone) {
  options = {.save_every = {.steps = 100}, .keep = {.last = 2}, .file_name = "step-{step}.h5"};
  train_to(1000);
  Job(directory / "nested", options).train_to(2000);
  fs::last_write_time(directory / "step-900.h5",
                      fs::file_time_type::clock::now() + std::chrono::hours(5));
  fs::copy_file(directory / "step-900.h5", directory / "step-5001.h5");
  fs::copy_file(directory / "nested/step-2000.h5", directory / "step-2000.h5");
  save(solo, directory / "step-7001.h5", State(), {.step = 7001});
  fs::create_directory(directory / "step-8001.h5");
  const Names others = {"notes.txt", "data.h5", "step-9001.h5.bak", ".relight-notes.tmp"};
  for (const std::string& name : others) write_file(directory / name, "mine");

  EXPECT_EQ(resumed_step(), 1000);
  train_to(2100);
  EXPECT_EQ(steps_in(directory), Steps({2000, 2000, 2100, 5001, 7001, 8001}));
  EXPECT_EQ(step_of(directory / "step-2000-step-2000.h5"), 2000);
  EXPECT_EQ(read_file(directory / "step-2000.h5"), read_file(directory / "nested/step-2000.h5"));
  for (const std::string& name : others) EXPECT_EQ(read_file(directory / name), "mine");
  EXPECT_EQ(steps_in(directory / "nested"), Steps({1900, 2000}));
}

TEST_F(Resuming, GoingBackStartsAGenerationAndAppliesOnce) {
  options = {.save_every = {.steps = 100}};
  train_to(900);
  const std::string old_200 = read_file(directory / step_file(200));
  const ResumeOptions from_100{.from = Start::at_or_before(150)};
  EXPECT_EQ(resumed_step(from_100), 100);
  EXPECT_EQ(resumed_step(), 900) << "a resume alone abandons nothing";

  train_to(200, from_100);
  EXPECT_EQ(steps_in(directory), Steps({100, 200}));
  EXPECT_EQ(steps_in(directory / "abandoned"), Steps({200, 300, 400, 500, 600, 700, 800, 900}));
  EXPECT_EQ(read_file(directory / "abandoned" / step_file(200)), old_200);
  EXPECT_EQ(step_of(directory / "last.h5"), 200);
  EXPECT_EQ(resumed_step(from_100), 200);

  // Back to the abandoned history, by its path.
  train_to(1000, {.from = Start::file(directory / "abandoned" / step_file(900))});
  EXPECT_EQ(steps_in(directory), Steps({100, 1000}));
  EXPECT_EQ(checkpoint_at(1000).record.lineage.generation, 2);
}

TEST_F(Resuming, TheBestThePermanentAStepOrAPath) {
  options.keep = {.last = 9, .metric = "loss", .promote_every = 3};
  train_with({0.5, 0.1, 0.4, 0.3, 0.6});
  EXPECT_EQ(resumed_step({.from = Start::best()}), 2);
  EXPECT_EQ(resumed_step({.from = Start::latest_permanent()}), 3);
  EXPECT_EQ(resumed_step({.from = Start::parse("4")}), 4);
  EXPECT_EQ(resumed_step({.from = Start::file(directory / "best.h5")}), 2);
  EXPECT_THAT(message_of<UsageError>([&] { train_to(9, {.from = Start::at_or_before(0)}); }),
              HasSubstr("is at or before step 0"));
  EXPECT_THAT(message_of<IoError>([&] { train_to(9, {.from = Start::parse("absent.h5")}); }),
              HasSubstr("absent.h5"));

  Job job(directory, options);
  job.run.resume({.from = Start::best()});
  job.step(0.2);
  EXPECT_EQ(job.run.resume({.from = Start::best()}).step, 2) << "asked again by the same job";
}

TEST_F(Resuming, ADamagedNewestIsSetAsideAndTheOneBeforeLoads) {
  using Injury = std::function<void(const fs::path&)>;
  const std::vector<Injury> damages = {
      [](const fs::path& file) { fs::resize_file(file, 0); },
      [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) / 2); },
      [](const fs::path& file) { flip_bit(file, 4100); },
      [](const fs::path& file) { damage_tensor(file, "model"); }};
  for (const Injury& damage : damages) {
    train_to(3);
    damage(directory / step_file(3));
    warnings.lines.clear();
    Job job(directory, options);
    const ResumeReport report = job.run.resume();
    EXPECT_EQ(report.step, 2);
    EXPECT_THAT(job.weights, ::testing::Each(2));
    EXPECT_THAT(report.skipped, ElementsAre(HasSubstr(step_file(3))));
    EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("modified or damaged")));
    EXPECT_EQ(steps_in(directory), Steps({1, 2}));
    EXPECT_EQ(step_of(directory / "last.h5"), 2);
  }
  train_to(5);
  EXPECT_EQ(steps_in(directory / "damaged"), Steps({3, 3, 3, 3}));
  const Value::List events = detail::read_history(directory).events;
  EXPECT_EQ(std::ranges::count(events, Value("fallback"),
                               [](const Value& event) { return event.at("event"); }),
            4);
}

TEST_F(Resuming, WithEveryCheckpointDamagedEveryStartFails) {
  train_to(2);
  fs::resize_file(directory / step_file(1), 0);
  damage_tensor(directory / step_file(2), "model");
  for (int start = 0; start < 4; ++start) {
    if (start == 2) fs::resize_file(directory / step_file(2), 10);
    Job job(directory, options);
    EXPECT_THAT(message_of<DamagedError>([&] { job.run.resume(); }),
                AllOf(HasSubstr("none loads"), HasSubstr(step_file(1)), HasSubstr(step_file(2))));
    EXPECT_THAT(message_of<UsageError>([&] { job.step(); }), HasSubstr("resume() failed"));
    EXPECT_EQ(steps_in(directory), Steps({1, 2}));
  }
}

TEST_F(Resuming, AnIncompatibleOrUnreadableNewestStopsTheJob) {
  train_to(1);
  std::vector<double> extra(3);
  {
    Job job(directory, options);
    job.run.resume();
    job.run.track("extra", view(extra));
    job.step();
  }
  EXPECT_THAT(message_of<IncompatibleError>([&] { train_to(3); }),
              HasSubstr("Not asked for: extra"));
  for (const std::string_view failing : {"open", "read"}) {
    const Intercept fault(directory, [&](const SystemCall& call) {
      return call.name == failing && call.path.filename() == step_file(2) ? EACCES : 0;
    });
    EXPECT_THAT(message_of<IoError>([&] { train_to(3); }), HasSubstr("Permission denied"));
  }
  EXPECT_EQ(steps_in(directory), Steps({1, 2}));

  // The one before would leave `extra` as the damaged file has overwritten it.
  damage_tensor(directory / step_file(2), "extra");
  Job job(directory, options);
  job.run.track("extra", view(extra));
  EXPECT_THAT(message_of<IncompatibleError>([&] { job.run.resume({.keys = Match::lenient}); }),
              HasSubstr("would not replace what a damaged checkpoint has overwritten: extra"));
  EXPECT_EQ(steps_in(directory), Steps({1, 2}));
}

TEST_F(Resuming, ARunThatNeverResumedRefusesToSaveAmongCheckpoints) {
  Job(directory, options).train_to(2);
  EXPECT_THAT(message_of<UsageError>([&] { Job(directory, options).step(); }),
              HasSubstr("without resume()"));
  fs::remove(directory / step_file(1));
  fs::remove(directory / step_file(2));
  EXPECT_THAT(message_of<DamagedError>([&] { train_to(3); }),
              HasSubstr("last.h5' is resumed only if its path is given"));
  train_to(3, {.from = Start::file(directory / "last.h5")});
  EXPECT_EQ(resumed_step(), 3);
}

TEST_F(Resuming, ALinkThatIsTheOnlyCopyIsNeitherOverlookedNorDestroyed) {
  options.keep.metric = "loss";
  train_with({0.1, 0.5});
  fs::rename(directory / "last.h5", directory / "kept");
  for (const std::int64_t step : {1, 2}) fs::remove(directory / step_file(step));
  EXPECT_THAT(message_of<DamagedError>([&] { train_to(3); }), HasSubstr("best.h5"));
  train_to(3, {.from = Start::file(directory / "kept")});
  EXPECT_EQ(step_of(directory / "abandoned/best.h5"), 1);

  for (const std::string& name : {step_file(3), std::string("last.h5")})
    fs::remove(directory / name);
  EXPECT_THAT(message_of<DamagedError>([&] { train_to(3); }), HasSubstr("abandoned/best.h5"));
}

TEST_F(Resuming, ALaterResumeOfTheSameJobDoesNotMakeItsStartApplyAgain) {
  train_to(3);
  const ResumeOptions command{.from = Start::at_or_before(1)};
  {
    Job job(directory, options);
    job.run.resume(command);
    job.train_to(5);
    job.run.report("stale", 1);
    job.run.resume();
    job.step();
  }
  EXPECT_EQ(resumed_step(command), 6);
  EXPECT_THAT(checkpoint_at(6).record.metrics, IsEmpty());
}

TEST_F(Resuming, AJobThatOnlyEvaluatesAnOlderCheckpointAbandonsNothing) {
  train_to(3);
  Job job(directory, options);
  job.run.resume({.from = Start::at_or_before(1)});
  job.run.report("test", 0.5);
  job.run.finish();
  EXPECT_EQ(steps_in(directory), Steps({1, 2, 3}));
  EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("metrics are not saved")));
}

TEST_F(Resuming, AFreshStartIsRefusedOnceTheStateHasChanged) {
  train_to(1);
  damage_tensor(directory / step_file(1), "model");
  Job overwritten(directory / "a", options);
  EXPECT_THROW(overwritten.run.resume({.from = Start::file(directory / step_file(1))}),
               DamagedError);
  EXPECT_THAT(message_of<UsageError>([&] { overwritten.run.resume(); }),
              HasSubstr("has overwritten tensors"));

  Job trained(directory / "b", {});
  trained.run.resume({.from = Start::best()});
  EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("no checkpoint for 'best'")));
  trained.train_to(5);
  EXPECT_THAT(message_of<UsageError>([&] { trained.run.resume(); }),
              HasSubstr("no checkpoint to go back to"));
}

TEST_F(Resuming, FilesThatTurnUpOrTurnUnreadableDuringARunCostItNoCheckpoint) {
  Job(directory / "other", {.save_every = {.steps = 50}}).train_to(50);
  options.keep.last = 1;
  write_file(directory / "config.json", "mine");
  Job job(directory, options);
  EXPECT_THAT(files_in(directory), Contains(::testing::StartsWith("config.json.before-")));
  job.run.resume();
  fs::copy_file(directory / "other" / step_file(50), directory / step_file(50));
  write_file(directory / step_file(60), "\x89HDF\r\n\x1a\n, as h5py starts a file");
  job.step();
  {
    const Intercept fault(directory, [](const SystemCall& call) {
      return call.name == "open" && call.path.filename() == step_file(1) ? EIO : 0;
    });
    job.step();
  }
  job.run.finish();
  EXPECT_EQ(resumed_step(), 2);
  EXPECT_EQ(steps_in(directory), Steps({1, 2, 50, 60}));
}

TEST_F(Resuming, AReaderLooksAgainWhenTheJobReplacesWhatItListed) {
  options.keep.last = 1;
  Job job(directory, options);
  job.step();
  const Intercept racing(directory, [&](const SystemCall& call) {
    if (call.path.filename() == step_file(1) && job.run.step() == 1) job.step();
    return 0;
  });
  EXPECT_EQ(find_checkpoint(directory), directory / step_file(2));
}

TEST_F(Resuming, ANewerRunsRecordIsNotTakenForDamage) {
  train_to(1);
  detail::Summary summary = checkpoint_at(1).summary;
  summary.run.map()["version"] = 2;
  summary.run.map()["kind"] = "unheard of";
  EXPECT_THROW(detail::RunRecord::of(path, summary), IncompatibleError);
}

TEST_F(Resuming, CheckpointsAloneAreEnoughToGoOnElsewhere) {
  options.keep = {.promote_every = 3};
  train_to(2);
  const fs::path copy = directory / "copy";
  Job(copy, options).run.resume();
  fs::copy_file(directory / step_file(2), copy / step_file(2));
  write_file(directory / "run.json", "{ broken");
  EXPECT_EQ(resumed_step(), 2);

  Job job(copy, options);
  EXPECT_EQ(job.run.resume().step, 2);
  EXPECT_TRUE(job.step().saved.value_or(Saved()).permanent);
}

TEST_F(Resuming, AnotherRunsWeightsAloneStartAtStepZero) {
  options.keep.metric = "loss";
  train_with({0.2, 0.1, 0.3});
  const ResumeOptions how{.renames = {{"model", "backbone"}},
                          .initial_weights = directory.native() + "@best",
                          .weights = {"backbone"}};
  std::vector<double> backbone(64);
  int progress = 7;
  for (const bool first_start : {true, false}) {
    relight::Run run(solo, directory / "fine-tuning", options);
    const ResumeReport report =
        run.track("backbone", view(backbone)).track("progress", progress).resume(how);
    EXPECT_EQ(report.resumed, !first_start);
    EXPECT_EQ(run.step(), first_start ? 0 : 1);
    EXPECT_EQ(backbone[0], first_start ? 2 : 50);
    backbone[0] = 50;
    run.end_step();
  }
}

TEST_F(Resuming, WeightsThatTheFileLacksAreNamed) {
  train_to(1);
  ResumeOptions how{.initial_weights = directory.native(), .weights = {"backbone"}};
  std::vector<double> backbone(64, 5);
  relight::Run run(solo, directory / "fine-tuning");
  run.track("backbone", view(backbone));
  EXPECT_THAT(message_of<IncompatibleError>([&] { run.resume(how); }),
              AllOf(::testing::ContainsRegex("Its objects are: .*model"), HasSubstr("`renames`")));
  how.keys = Match::lenient;
  run.resume(how);
  EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("stay as the program has set them: backbone")));
  EXPECT_THAT(backbone, ::testing::Each(5));
}

TEST_F(Resuming, ATrialPausesAtItsRungLevelsAndTheSameCodeRunsWithNoDirectory) {
  const auto run_trial = [&](const fs::path& where, std::int64_t max_level) {
    double loss = 1;
    relight::Run run(solo, where, {.save_at = {1, 3, 9}, .trial = "17"});
    const std::int64_t reached = run.track("loss", loss).resume().step;
    while (run.step() < max_level) {
      loss /= 2;
      run.report("loss", loss);
      run.end_step();
    }
    EXPECT_EQ(run.finish(), 0);
    EXPECT_THROW(run.end_step(), UsageError);
    return std::pair(reached, loss);
  };
  EXPECT_EQ(run_trial(directory, 3), std::pair(0L, 0x1p-3));
  EXPECT_EQ(run_trial(directory, 10), std::pair(3L, 0x1p-10));
  EXPECT_EQ(steps_in(directory), Steps({1, 3, 9, 10}));
  EXPECT_THAT(warnings.other_lines,
              AllOf(Not(IsEmpty()), ::testing::Each(::testing::StartsWith("trial 17: "))));

  int calls = 0;
  const Intercept count("/", [&](const SystemCall&) { return 0 * ++calls; });
  EXPECT_EQ(run_trial("", 10), std::pair(0L, 0x1p-10));
  EXPECT_EQ(calls, 0);
}

}  // namespace
}  // namespace relight::testing
