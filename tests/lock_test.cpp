// One writer to a run, with the file system's locks and without them.
#include <list>
#include <thread>

#include "store/store.hpp"
#include "support/child.hpp"
#include "support/job.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

namespace fs = std::filesystem;

class Locks : public RunTest {
 protected:
  void await_file(const std::string& name) const {
    for (int i = 0; i < 3000 && !fs::exists(directory / name); ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }

  [[nodiscard]] detail::Mount as_another_host() const {
    return {directory, detail::make_posix_store(detail::FileSystem::shared, "another host")};
  }

  /// The next job locks another file, and so does not meet the holder's lock.
  void lose_the_lock() const {
    const std::string holder = read_file(directory / "lock");
    fs::remove(directory / "lock");
    write_file(directory / "lock", holder);
  }

  /// What a job that takes over does first.
  void evict() const {
    for (const std::string& name : files_in(directory)) {
      if (name.starts_with(".writer-") || name.ends_with(".tmp")) fs::remove(directory / name);
    }
  }

  [[nodiscard]] std::map<std::string, std::string> visible_files() const {
    std::map<std::string, std::string> files;
    for (const std::string& name : files_in(directory)) {
      if (!name.starts_with('.')) files[name] = read_file(directory / name);
    }
    return files;
  }

  static int no_locks(const SystemCall& call) { return call.name == "lock" ? ENOSYS : 0; }
};

TEST_F(Locks, ASecondJobWaitsThenNamesTheHolderAndTheLockDiesWithIt) {
  Child orphan([&] {
    Job job(directory, options);
    // A data worker, which outlives the job.
    const Child worker([&] { await_file("worker may go"); });
    job.train_to(1);
    write_file(directory / "running", "");
    ::pause();
  });
  await_file("running");
  options.lock_timeout = std::chrono::milliseconds(50);
  EXPECT_THAT(message_of<IoError>([&] { train_to(2); }),
              AllOf(HasSubstr("locked by process " + std::to_string(orphan.id()) + " on "),
                    ::testing::EndsWith("waited 50 ms")));
  EXPECT_EQ(step_of(find_checkpoint(directory)), 1) << "readers need no lock";

  options.lock_timeout = std::chrono::seconds(10);
  const std::jthread killer([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    orphan.kill();
  });
  EXPECT_EQ(resumed_step(), 1);
  write_file(directory / "worker may go", "");
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

TEST_F(Locks, AProcessThatWaitsForItselfIsToldSo) {
  options.lock_timeout = {};
  const Job first(directory, options);
  EXPECT_THAT(message_of<IoError>([&] { train_to(1); }), HasSubstr("that is this process"));
}

TEST_F(Locks, WithoutLocksItWarnsAndSparesRecentTemporaryFiles) {
  const fs::path recent = directory / ".relight-0123456789abcdef.tmp";
  const fs::path old = directory / ".relight-fedcba9876543210.tmp";
  write_file(recent, "");
  write_file(old, "");
  fs::last_write_time(old, fs::file_time_type::clock::now() - std::chrono::days(2));
  {
    const Intercept unlocked(directory, no_locks);
    train_to(1);
  }
  EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("has no locks")));
  EXPECT_TRUE(fs::exists(recent) && !fs::exists(old));
  train_to(2);
  EXPECT_FALSE(fs::exists(recent));
}

TEST_F(Locks, AJobThatLivesKeepsTheRunThoughItsLockIsLost) {
  Child holder([&] {
    const detail::Mount mounted = as_another_host();
    Job job(directory, options);
    job.train_to(1);
    write_file(directory / ".relight-0123456789abcdef.tmp", "a save in flight");
    write_file(directory / "running", "");
    await_file("go on");
    job.train_to(2);
    job.run.finish();
  });
  await_file("running");
  lose_the_lock();
  options.lock_timeout = {};
  EXPECT_THAT(message_of<IoError>([&] { train_to(5); }),
              HasSubstr("locked by process " + std::to_string(holder.id())));
  EXPECT_TRUE(fs::exists(directory / ".relight-0123456789abcdef.tmp"));
  write_file(directory / "go on", "");
  EXPECT_FALSE(holder.wait());
  EXPECT_EQ(resumed_step(), 2);
}

TEST_F(Locks, AFrozenJobIsTakenOverAndChangesNothingWhenItWakes) {
  options.keep.last = 1;
  Child frozen([&] {
    const detail::Mount mounted = as_another_host();
    Job job(directory, options);
    job.train_to(1);
    std::raise(SIGSTOP);
    const auto before = visible_files();
    const std::string error = message_of<IoError>([&] { job.step(); }) + "\n" +
                              message_of<IoError>([&] { job.run.finish(); });
    write_file(directory / "error", visible_files() == before ? error : "it has changed files");
  });
  ::waitpid(frozen.id(), nullptr, WUNTRACED);
  lose_the_lock();
  options.lock_timeout = {};
  train_to(3);
  ::kill(frozen.id(), SIGCONT);
  frozen.wait();
  EXPECT_THAT(read_file(directory / "error"),
              AllOf(::testing::ContainsRegex("has lost.*\n.*has lost"),
                    HasSubstr("process " + std::to_string(::getpid()))));
  EXPECT_EQ(resumed_step(), 3);
}

TEST_F(Locks, ATakeoverAtAnyCallOfASaveStopsItsCommitsAndDeletions) {
  options.keep = {.last = 1, .best = 1, .metric = "loss"};
  int stopped = 0;
  for (int nth = 0, calls = 1; calls > nth && !HasFailure(); ++nth) {
    fs::remove_all(directory);
    Job job(directory, options);
    job.step(0.5);
    calls = 0;
    std::map<std::string, std::string> at_takeover;
    const Intercept takeover(directory, [&](const SystemCall& call) {
      if (call.name == "read" || calls++ != nth) return 0;
      evict();
      at_takeover = visible_files();
      // The window that remains: the rename that begins a deletion is on its way.
      if (call.name == "rename" && call.source.extension() == ".h5")
        at_takeover.erase(call.source.filename());
      return 0;
    });
    try {
      job.step(0.4);
    } catch (const IoError&) {
      ++stopped;
    }
    if (calls <= nth) break;
    EXPECT_THAT(message_of<IoError>([&] { job.step(0.3); }), HasSubstr("has lost")) << nth;
    auto after = visible_files();
    for (auto* files : {&at_takeover, &after}) files->erase("events.jsonl");
    EXPECT_TRUE(after == at_takeover) << nth;
  }
  EXPECT_GT(stopped, 20);
}

TEST_F(Locks, JobsThatStartTogetherWithoutLocksTakeTurns) {
  std::list<Child> jobs;
  for (int i = 0; i < 4; ++i) {
    jobs.emplace_back([&] {
      const Intercept unlocked(directory, no_locks);
      await_file("go");
      Job job(directory, options);
      job.train_to(job.run.resume().step + 5);
      job.run.finish();
    });
  }
  write_file(directory / "go", "");
  for (Child& job : jobs) EXPECT_FALSE(job.wait());
  EXPECT_EQ(resumed_step(), 20);
}

TEST_F(Locks, ARenameWhoseAnswerWasLostDoesNotCostTheRun) {
  Job job(directory, options);
  job.step();
  {
    const Intercept lost_answer(directory, [&](const SystemCall& call) {
      if (call.name != "rename" || !call.path.filename().native().starts_with(".writer-")) return 0;
      fs::rename(call.source, call.path);
      return ENOTCONN;
    });
    EXPECT_THAT(message_of<IoError>([&] { job.step(); }), HasSubstr("not connected"));
  }
  job.step();
  job.run.finish();
  EXPECT_THAT(files_in(directory), Not(Contains(HasSubstr(".writer-"))));
  EXPECT_EQ(resumed_step(), 3);
}

TEST_F(Locks, AJobGoesOnInADirectoryThatTheUserHasDeleted) {
  Job job(directory, options);
  job.step();
  fs::remove_all(directory);
  job.step();
  EXPECT_EQ(step_of(directory / "last.h5"), 2);
  options.lock_timeout = {};
  EXPECT_THAT(message_of<IoError>([&] { train_to(3); }), HasSubstr("locked by"));
}

TEST_F(Locks, AJobStartsThoughThereIsNoRoomForItsClaim) {
  train_to(1);
  std::optional<Job> job;
  {
    const Intercept full(directory, [](const SystemCall& call) {
      return call.creates && call.path.filename().native().starts_with(".writer-") ? EDQUOT : 0;
    });
    job.emplace(directory, options).run.resume();
  }
  job->step();
  EXPECT_THAT(files_in(directory), Contains(HasSubstr(".writer-")));
}

}  // namespace
}  // namespace relight::testing
