// Signals, requests and time limits. tests/slurm has the same on a real Slurm.
#include <atomic>
#include <thread>

#include "base/clock.hpp"
#include "catalog/control_files.hpp"
#include "fixtures.hpp"
#include "state/json.hpp"
#include "support/job.hpp"

namespace relight::testing {
namespace {

using namespace std::chrono_literals;

class Preemption : public MpiTest {
 protected:
  /// Returns the step of the stop, which is the same on every rank.
  std::int64_t train_until_stop(Job& job, std::chrono::milliseconds step_time = 0ms) const {
    do std::this_thread::sleep_for(step_time);
    while (!job.step().stop && job.run.step() < 500);
    const auto step = static_cast<std::uint64_t>(job.run.step());
    EXPECT_THAT(all_gather(step), ::testing::Each(step));
    return job.run.step();
  }

  [[nodiscard]] Value status_file() const {
    return detail::from_json(read_file(directory / "status.json"));
  }
  [[nodiscard]] std::string status() const {
    const Value file = status_file();
    return file.at("state").string() + " " + file.at("reason").string() + " " +
           std::to_string(file.at("step").integer());
  }

  Warnings warnings;
};

TEST_F(Preemption, ASignalOnOneRankStopsAllAtOneStep) {
  Value launch;
  for (const int signal : {SIGUSR1, SIGTERM}) {
    Job job(directory, {}, world);
    const std::int64_t first = job.run.resume().step;
    EXPECT_EQ(status(), "running  " + std::to_string(first));
    EXPECT_NE(std::exchange(launch, status_file().at("launch")), status_file().at("launch"));
    job.train_to(first + 3);
    if (is_last) std::raise(signal);
    const std::int64_t step = train_until_stop(job);
    EXPECT_LE(step, first + 5);
    EXPECT_EQ(step_of(directory / "last.h5"), step);
    EXPECT_EQ(job.run.finish(), 75);
    EXPECT_EQ(status(), "continue signal " + std::to_string(step));
    MPI_Barrier(MPI_COMM_WORLD);
  }
  EXPECT_EQ(steps_in(directory).size(), 2);
}

TEST_F(Preemption, AnotherSignalSavesOnceAndGoesOn) {
  Job job(directory, {.signals = {.save = {SIGHUP}}}, world);
  job.train_to(3);
  if (is_last) std::raise(SIGHUP);
  while (job.run.step() < 10) EXPECT_FALSE(job.step().stop);
  EXPECT_EQ(job.run.finish(), 0);
  EXPECT_THAT(steps_in(directory), ElementsAre(::testing::AnyOf(4, 5), 10));
  EXPECT_EQ(status(), "done finished 10");
}

TEST_F(Preemption, ASaveSignalThatReachesSomeRanksLateSavesOnce) {
  Job job(directory, {}, world);
  const auto saves_soon = [&] { return job.step().saved || job.step().saved; };
  const auto saves_after_signal_on = [&](bool this_rank) {
    if (this_rank) std::raise(SIGUSR2);
    return saves_soon();
  };
  const bool is_other = !is_last || size == 1;
  EXPECT_TRUE(saves_after_signal_on(is_last));
  EXPECT_EQ(saves_after_signal_on(is_other), size == 1);
  // These are new requests: a rank's second signal, and one that comes much later.
  EXPECT_TRUE(saves_after_signal_on(is_other));
  std::this_thread::sleep_for(1100ms);
  EXPECT_TRUE(saves_after_signal_on(is_last));
  job.run.finish();
}

TEST_F(Preemption, ValidationCanPollForTheStop) {
  Job job(directory, {}, world);
  job.train_to(2);
  EXPECT_FALSE(job.run.stop_requested());
  if (is_last) std::raise(SIGUSR1);
  EXPECT_TRUE(job.run.stop_requested());
  EXPECT_TRUE(job.step().stop);
  // A loop that goes on to the end of its epoch does not save at each step.
  while (job.run.step() < 8) EXPECT_TRUE(job.step().stop);
  EXPECT_EQ(job.run.finish(), 75);
  EXPECT_EQ(steps_in(directory), Steps({3, 8}));
}

volatile std::sig_atomic_t own_calls = 0;
void own_handler(int /*signal*/) { own_calls = own_calls + 1; }

TEST_F(Preemption, TheProgramsHandlerKeepsWorkingAndComesBack) {
  std::signal(SIGUSR1, own_handler);
  {
    Job job(directory, {}, world);
    std::raise(SIGUSR1);
    EXPECT_EQ(own_calls, 1);
    EXPECT_EQ(train_until_stop(job), 1);
    job.run.finish();
  }
  EXPECT_EQ(std::signal(SIGUSR1, SIG_DFL), own_handler);
}

TEST_F(Preemption, ASignalBeforeTheRunIsKept) {
  const Signals signals{.stop = {SIGRTMIN + 1}, .save = {}};
  catch_signals(signals);
  if (is_last) std::raise(SIGRTMIN + 1);
  Job job(directory, {.signals = signals}, world);
  EXPECT_EQ(train_until_stop(job), 1);
  job.run.finish();
  for (const int signal : {SIGKILL, 0, -1, 999}) {
    EXPECT_THAT(
        agreed_error<UsageError>([&] { Job(directory, {.signals = {.stop = {signal}}}, world); }),
        HasSubstr("cannot be caught"));
  }
}

TEST_F(Preemption, ASignalTooLateForOneRunStopsTheNextEvenWithoutCheckpoints) {
  {
    Job job(directory, {}, world);
    job.step();
    if (is_last) std::raise(SIGTERM);
    EXPECT_EQ(job.run.finish(), 0);
  }
  Job next("", {}, world);
  EXPECT_EQ(train_until_stop(next), 1);
  EXPECT_EQ(next.run.finish(), 75);
}

TEST_F(Preemption, ARequestedStopIsDoneAndIsUsedUp) {
  Job job(directory, {}, world);
  job.run.resume();
  on_root([&] { detail::request(directory, detail::Request::save); });
  while (!job.step().saved && job.run.step() < 500) std::this_thread::sleep_for(10ms);
  on_root([&] { detail::request(directory, detail::Request::stop); });
  const std::int64_t step = train_until_stop(job, 10ms);
  if (is_last) std::raise(SIGTERM);
  EXPECT_TRUE(job.run.stop_requested());
  EXPECT_EQ(job.run.finish(), 0);
  EXPECT_EQ(status(), "done requested " + std::to_string(step));
  EXPECT_EQ(steps_in(directory).size(), 2);
  EXPECT_THAT(files_in(directory / "requests"), IsEmpty());
}

TEST_F(Preemption, TheJobStopsWhenItsLongestStepNoLongerFits) {
  // Two steps eat 0.8 of the 1.5 seconds, and three more would not fit. Other ranks learn of it
  // one step later.
  const std::int64_t last = size == 1 ? 2 : 3;
  Job job(directory, {.end_time = std::chrono::system_clock::now() + 1h + 1500ms, .end_margin = 1h},
          world);
  EXPECT_EQ(train_until_stop(job, 400ms), last);
  EXPECT_EQ(job.run.finish(), 75);
  EXPECT_EQ(status(), "continue time_limit " + std::to_string(last));
}

TEST_F(Preemption, OneSlowFirstStepDoesNotEndTheJob) {
  Job job(directory, {.end_time = std::chrono::system_clock::now() + 1h + 3500ms, .end_margin = 1h},
          world);
  job.run.resume();
  std::this_thread::sleep_for(1s);
  for (int step = 0; step < 5; ++step) EXPECT_FALSE(job.step().stop);
  EXPECT_EQ(job.run.finish(), 0);
}

TEST_F(Preemption, OneRankRequestsAStopFromAnotherThread) {
  Job job(directory, {}, world);
  job.run.resume();
  if (is_last) std::thread([&] { job.run.request_stop(); }).join();
  const std::int64_t step = train_until_stop(job, 1ms);
  EXPECT_LE(step, 2);
  EXPECT_EQ(job.run.finish(), 75);
  EXPECT_EQ(status(), "continue request_stop " + std::to_string(step));
}

std::atomic<int> later_handler_calls = 0;

TEST_F(Preemption, AHandlerThatIsInstalledLaterRunsAndTheJobStillStops) {
  Job job(directory, {}, world);
  job.run.resume();
  later_handler_calls = 0;
  std::signal(SIGTERM, [](int /*signal*/) { ++later_handler_calls; });
  job.step();
  if (is_last) std::raise(SIGTERM);
  EXPECT_LE(train_until_stop(job, 1ms), 3);
  EXPECT_EQ(job.run.finish(), 75);
  EXPECT_EQ(later_handler_calls, is_last ? 1 : 0);
  std::signal(SIGTERM, SIG_DFL);
}

TEST_F(Preemption, TheEndTimeComesFromRankZerosEnvironment) {
  const auto stops_with = [&](const char* name, double seconds_left) {
    const Variable end(name, std::to_string(static_cast<std::int64_t>(
                                 detail::unix_time() + (rank == 0 ? seconds_left : 0))));
    Job job(directory, {}, world);
    job.run.resume();
    job.step();
    return job.run.finish() == 75;
  };
  for (const char* name : {"RELIGHT_END_TIME", "SLURM_JOB_END_TIME"}) {
    EXPECT_TRUE(stops_with(name, 20));
    EXPECT_FALSE(stops_with(name, 3600));
  }
  const Variable malformed("RELIGHT_END_TIME", "noon");
  EXPECT_THAT(agreed_error<UsageError>([&] { Job(directory, {}, world); }), HasSubstr("'noon'"));
}

}  // namespace
}  // namespace relight::testing
