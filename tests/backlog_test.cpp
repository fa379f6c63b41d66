// A run with more checkpoints than it reads at each save, and one on a full disk.
#include <random>

#include "catalog/housekeeping.hpp"
#include "catalog/retention.hpp"
#include "support/job.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

using LongRuns = RunTest;

TEST_F(LongRuns, ASaveOpensNoMoreFilesWhenMoreAreKept) {
  for (const Keep& keep :
       {Keep(), Keep{.last = 30, .best = 2, .metric = "loss"}, Keep{.promote_every = 1}}) {
    const std::filesystem::path folder = directory / std::to_string(keep.last + keep.promote_every);
    Job job(folder, {.save_every = {.steps = 1}, .keep = keep});
    job.run.resume();
    job.train_with(std::vector<double>(60, 1));
    int opened = 0;
    const Intercept count(folder, [&](const SystemCall& call) {
      opened += call.name == "open" && call.path.filename().native().starts_with("step-") ? 1 : 0;
      return 0;
    });
    job.step(1);
    EXPECT_EQ(opened, 0);
  }
}

TEST_F(LongRuns, KeepWhatAScanOfAllWouldThoughTheUserInterferes) {
  std::mt19937 dice(1);
  const std::vector<Keep> policies = {{.last = 20},
                                      {.last = 15, .best = 3, .metric = "loss"},
                                      {.last = 12, .metric = "loss", .promote_every = 3},
                                      {.best = 2, .metric = "loss", .promote_every = 2}};
  for (std::size_t number = 0; number < policies.size(); ++number) {
    const std::filesystem::path folder = directory / std::to_string(number);
    Job job(folder, {.save_every = {.steps = 1}, .keep = policies[number]});
    job.run.resume();
    for (int step = 1; step <= 90; ++step) {
      std::vector<detail::Checkpoint> all = detail::Catalog::scan(folder).live;
      if (all.size() > 10 && dice() % 6 == 0) {
        const detail::Checkpoint& chosen = all[dice() % (all.size() - 1)];
        if (chosen.pinned) {
          detail::unpin(folder, chosen);
        } else if (dice() % 2 == 0) {
          detail::pin(folder, chosen);
        } else {
          std::filesystem::remove(chosen.path);
        }
        all = detail::Catalog::scan(folder).live;
      }
      if (step == 70) job.weights[0] = NAN;
      job.step(dice() % 1000);
      all.push_back(
          detail::Checkpoint::read(folder / step_file(step)).value_or(detail::Checkpoint()));
      const auto reasons = detail::reasons_to_keep(all, {policies[number]});
      Steps expected;
      for (std::size_t i = 0; i < all.size(); ++i) {
        if (!reasons[i].empty()) expected.push_back(all[i].step());
      }
      ASSERT_EQ(steps_in(folder), expected) << "policy " << number << ", step " << step;
    }
  }
}

TEST_F(LongRuns, AFileOfTheUsersUnderAnOldNameIsNotDeleted) {
  options.keep = {.last = 20};
  Job job(directory, options);
  job.run.resume();
  job.train_to(30);
  write_file(directory / step_file(14), "mine");
  job.train_to(50);
  EXPECT_EQ(read_file(directory / step_file(14)), "mine");
}

/// Only a checkpoint that is deleted makes room, until the disk is filled again.
class FullDisk : public RunTest {
 protected:
  bool is_full = false;
  Intercept disk{directory, [this](const SystemCall& call) {
                   if (call.name == "unlink" && std::filesystem::exists(call.path) &&
                       std::filesystem::file_size(call.path) > 10'000)
                     is_full = false;
                   return is_full && (call.name == "write" || call.name == "fallocate") ? ENOSPC
                                                                                        : 0;
                 }};
};

TEST_F(FullDisk, AJobWithASmallerPolicyResumesAndMakesRoom) {
  train_to(5);
  is_full = true;
  options.keep = {.last = 2};
  train_to(7);
  EXPECT_EQ(steps_in(directory), Steps({6, 7}));
}

TEST_F(FullDisk, ADeadJobsTemporaryFileMakesRoom) {
  train_to(1);
  write_file(directory / ".relight-0123456789abcdef.tmp", std::string(20'000, 'x'));
  is_full = true;
  train_to(2);
  EXPECT_EQ(resumed_step(), 2);
}

using Filling = RunTest;

TEST_F(Filling, RetentionRunsThoughTheCommitHasTakenTheLastBlock) {
  options.keep = {.last = 1};
  Job job(directory, options);
  job.run.resume();
  job.train_to(2);
  const auto is_full = [&] { return steps_in(directory).size() > 1; };
  const Intercept disk(directory, [&](const SystemCall& call) {
    return call.name == "write" && is_full() ? ENOSPC : 0;
  });
  job.train_to(5);
  EXPECT_EQ(job.run.finish(), 0);
  EXPECT_EQ(steps_in(directory), Steps({5}));
  EXPECT_EQ(step_of(directory / "last.h5"), 5);
}

}  // namespace
}  // namespace relight::testing
