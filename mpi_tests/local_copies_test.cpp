// Copies on the nodes. Each rank plays a host, by having a directory of its own.
#include <numeric>

#include "base/clock.hpp"
#include "base/text.hpp"
#include "fixtures.hpp"
#include "support/system_calls.hpp"
#include "tier/inventory.hpp"

namespace relight::testing {
namespace {

namespace fs = std::filesystem;

/// Every layout, over a file of six stripes. Each number depends on the step and the `history`.
class CopiedJob {
 public:
  CopiedJob(const Communicator& comm, const fs::path& directory, RunOptions options,
            std::int64_t history)
      : run(comm, directory, std::move(options)),
        history_(history),
        rows_(row_count, comm),
        columns_(column_count, comm) {
    run.track("rows", view(row_numbers_),
              {.placement = Placement::sharded({row_count}, {rows_.begin})});
    run.track("columns", view(column_numbers_, {600, columns_.count}),
              {.placement = Placement::sharded({600, column_count}, {0, columns_.begin})});
    run.track("replica", view(replica_)).track("history", saved_history);
    // Rows of odd lengths put the ends of windows beside the ends of stripes.
    run.track("own", view(own_), {.placement = Placement::per_rank()});
  }

  ResumeReport resume(const ResumeOptions& options = {.world = Match::lenient}) {
    ResumeReport report = run.resume(options);
    if (!report.resumed) return report;
    const auto loaded = std::tuple(row_numbers_, column_numbers_, replica_);
    const Bytes own = own_;
    fill(report.step, saved_history);
    EXPECT_TRUE(loaded == std::tie(row_numbers_, column_numbers_, replica_)) << report.step;
    EXPECT_TRUE(own == own_ || !report.load.value_or(LoadReport()).exact()) << report.step;
    return report;
  }

  StepResult step() {
    fill(run.step() + 1, saved_history = history_);
    return run.end_step();
  }

  Run run;
  std::int64_t saved_history = 0;

 private:
  static constexpr std::int64_t row_count = 1'000'003;
  static constexpr std::int64_t column_count = 1001;

  void fill(std::int64_t step, std::int64_t history) {
    const std::int64_t base = (step << 32) + (history << 48);
    std::iota(row_numbers_.begin(), row_numbers_.end(), base + rows_.begin);
    for (auto row = column_numbers_.begin(); row != column_numbers_.end(); row += columns_.count) {
      const std::int64_t number = (row - column_numbers_.begin()) / columns_.count;
      std::iota(row, row + columns_.count, base + (number * column_count) + columns_.begin);
    }
    std::iota(replica_.begin(), replica_.end(), -base);
    std::iota(own_.begin(), own_.end(), static_cast<std::uint8_t>(step + rows_.begin));
  }

  std::int64_t history_;
  Share rows_;
  Share columns_;
  std::vector<std::int64_t> row_numbers_ = std::vector<std::int64_t>(rows_.count);
  std::vector<std::int64_t> column_numbers_ = std::vector<std::int64_t>(600 * columns_.count);
  std::vector<std::int64_t> replica_ = std::vector<std::int64_t>(600'001);
  Bytes own_ = Bytes(2'100'001);
};

class LocalCopies : public MpiTest {
 protected:
  LocalCopies() {
    on_root([&] { fs::create_directory(run_directory); });
  }

  [[nodiscard]] fs::path host(int number) const { return directory / detail::cat("host-", number); }

  [[nodiscard]] std::unique_ptr<CopiedJob> job_on(const Communicator& comm, int host_number,
                                                  std::int64_t history = 0) const {
    RunOptions with_host = options;
    with_host.local.directory = host(host_number);
    return std::make_unique<CopiedJob>(comm, run_directory, with_host, history);
  }

  [[nodiscard]] std::vector<fs::path> files_on(int number) const {
    std::vector<fs::path> files;
    std::error_code is_gone;
    for (const fs::directory_entry& run : fs::directory_iterator(host(number), is_gone)) {
      for (const fs::directory_entry& file : fs::directory_iterator(run, is_gone))
        files.push_back(file.path());
    }
    std::ranges::sort(files);
    return files;
  }

  [[nodiscard]] std::vector<fs::path> parts_on(int number, std::int64_t step) const {
    std::vector<fs::path> parts = files_on(number);
    std::erase_if(parts, [&](const fs::path& file) {
      return file.extension() != ".part" || detail::Part(file).header().label.step != step;
    });
    return parts;
  }

  /// Makes steps, and lets the copy of each reach this host.
  void train(CopiedJob& job, std::int64_t last_step, int host_number) const {
    while (job.run.step() < last_step) {
      job.step();
      const auto is_copied = [&] {
        try {
          return !parts_on(host_number, job.run.step()).empty() &&
                 std::ranges::all_of(files_on(host_number), [](const fs::path& file) {
                   return file.extension() == ".part";
                 });
        } catch (const IoError&) {
          return false;  // an older one has just gone
        }
      };
      EXPECT_TRUE(detail::retry_for(std::chrono::seconds(30), is_copied)) << job.run.step();
    }
  }

  /// A job on all ranks that trains up to a step, and is gone without finishing.
  void die_at(std::int64_t step, std::int64_t history = 0, const ResumeOptions& from = {}) const {
    const auto job = job_on(world, rank, history);
    job->resume(from);
    train(*job, step, rank);
    MPI_Barrier(MPI_COMM_WORLD);
  }

  /// Of a job whose ranks are on these hosts.
  void resume_on(const std::vector<int>& hosts,
                 const std::function<void(const ResumeReport&)>& check) const {
    on_ranks(static_cast<int>(hosts.size()),
             [&](const Communicator& comm) { check(job_on(comm, hosts[rank])->resume()); });
  }

  void expect_resumes(const std::vector<int>& hosts, std::int64_t step, bool local,
                      const std::string& reason = {}) const {
    resume_on(hosts, [&](const ResumeReport& report) {
      EXPECT_EQ(report.step, step);
      EXPECT_EQ(report.local, local);
      if (reason.empty()) {
        EXPECT_THAT(report.skipped, IsEmpty());
      } else {
        EXPECT_THAT(report.skipped, Contains(HasSubstr(reason)));
      }
    });
  }

  [[nodiscard]] std::vector<int> all_hosts() const {
    std::vector<int> hosts(size);
    std::iota(hosts.begin(), hosts.end(), 0);
    return hosts;
  }

  fs::path run_directory = directory / "run";
  RunOptions options{.save_every = {.steps = 3}, .local = {.every = {.steps = 1}}};
  Warnings warnings;
};

TEST_F(LocalCopies, ResumeExactlyAndNeverTouchTheSharedDirectory) {
  options.save_every = {};
  {
    const auto job = job_on(world, rank);
    job->resume();
    const Intercept watch(run_directory, [](const SystemCall& call) {
      EXPECT_EQ(call.path.filename(), "relight-progress.json") << call.name;
      return 0;
    });
    train(*job, 4, rank);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  resume_on(all_hosts(), [](const ResumeReport& report) {
    EXPECT_EQ(report.step, 4);
    EXPECT_TRUE(report.local && report.load && report.load->exact());
  });
}

TEST_F(LocalCopies, TakeBoundedRoomThatOnlyTheUserCanRead) {
  die_at(5);
  std::uint64_t bytes = 0;
  for (const fs::path& file : files_on(rank)) bytes += fs::file_size(file);
  const std::uint64_t file_bytes = fs::file_size(run_directory / "last.h5");
  const std::uint64_t times = size == 1 ? 2 : 4;
  EXPECT_LE(bytes, times * ((file_bytes / size) + (size > 2 ? 4 << 20 : 0) + 100'000));
  EXPECT_GE(sum(bytes), times * file_bytes);
  EXPECT_EQ(fs::status(files_on(rank).front().parent_path()).permissions(), fs::perms::owner_all);
}

TEST_F(LocalCopies, SurviveTheLossOfAnyOneHost) {
  if (size == 1) GTEST_SKIP() << "needs two ranks";
  die_at(5);
  for (int lost = 0; lost < size; ++lost) {
    std::vector<int> hosts = all_hosts();
    hosts.erase(hosts.begin() + lost);
    expect_resumes(hosts, 5, true);
    // With a spare in its place, and with two ranks on one host.
    hosts.push_back(9);
    expect_resumes(hosts, 5, true);
    hosts.back() = hosts.front();
    expect_resumes(hosts, 5, true);
  }
}

TEST_F(LocalCopies, SurviveSeveralHostsUnlessTheyArePartners) {
  if (size != 4) GTEST_SKIP() << "needs four ranks";
  die_at(5);
  expect_resumes({3, 1}, 5, true);
  expect_resumes({0, 2, 2}, 5, true);
  expect_resumes({0, 1}, 3, false, "step 5 cannot be used: part 3 of 4 is lost");
  // The job that fell back has begun another history.
  expect_resumes(all_hosts(), 3, false, "or has gone on without it");
}

TEST_F(LocalCopies, SeveralRanksOfAHostShareItsParts) {
  {
    const auto job = job_on(world, rank / 2);
    job->resume();
    train(*job, 2, rank / 2);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  EXPECT_EQ(parts_on(0, 2).size(), size > 2 ? 2 : 1);
  expect_resumes({(size - 1) / 2}, 2, true);
}

TEST_F(LocalCopies, ADamagedPartComesFromThePartnerOrElseAnOlderStepDoes) {
  die_at(5);
  const auto damage = [&](int number, std::int64_t step) {
    for (const fs::path& part : parts_on(number, step)) flip_bit(part, 1'000'000);
  };
  if (size > 1) {
    on_root([&] { damage(0, 5); });
    expect_resumes(all_hosts(), 5, true);
    if (rank == 0) {
      EXPECT_THAT(warnings.lines, Contains(HasSubstr("is damaged")));
    }
    on_root([&] { fs::remove_all(run_directory); });
    die_at(5);
  }
  on_root([&] {
    for (const int number : all_hosts()) damage(number, 5);
  });
  expect_resumes(all_hosts(), 4, true, "is damaged on");
  on_root([&] {
    for (const int number : all_hosts()) {
      for (const fs::path& part : parts_on(number, 4)) fs::resize_file(part, 1000);
    }
  });
  expect_resumes(all_hosts(), 3, false, "is modified or damaged");
}

TEST_F(LocalCopies, WithNothingElseDamageMeansAFreshStartAndUntouchedTensors) {
  die_at(1);
  for (const fs::path& part : parts_on(rank, 1)) flip_bit(part, 5000);
  MPI_Barrier(MPI_COMM_WORLD);
  expect_resumes(all_hosts(), 0, false, "is damaged on");
}

TEST_F(LocalCopies, NeverMixSteps) {
  if (size != 4) GTEST_SKIP() << "needs four ranks";
  die_at(5);
  // Between them, the hosts still have every part, but of no one step.
  for (const fs::path& part : parts_on(rank, rank < 2 ? 5 : 4)) fs::remove(part);
  MPI_Barrier(MPI_COMM_WORLD);
  expect_resumes(all_hosts(), 3, false, "is lost");
}

TEST_F(LocalCopies, ThoseOfAnotherRunAtTheSamePathAreRefusedAndCleared) {
  die_at(2);
  on_root([&] { fs::remove_all(run_directory); });
  expect_resumes(all_hosts(), 0, false, "left by another run");
  EXPECT_THAT(files_on(rank), IsEmpty());
}

TEST_F(LocalCopies, AreVoidOnceTheirCheckpointIsDeletedOrAJobWithoutThemHasSaved) {
  die_at(8);
  on_root([&] { fs::remove(run_directory / "step-0000000006.h5"); });
  expect_resumes(all_hosts(), 3, false, "step 6, which was removed");

  die_at(5);
  {
    CopiedJob plain(world, run_directory, {}, 1);
    EXPECT_EQ(plain.resume().step, 3);
    plain.step();
    plain.run.finish();
  }
  expect_resumes(all_hosts(), 4, false, "gone on without it");
}

TEST_F(LocalCopies, StandInForADamagedCheckpoint) {
  die_at(4);
  on_root([&] { flip_bit(run_directory / "step-0000000003.h5", 20); });
  expect_resumes(all_hosts(), 4, true, "modified or damaged");
  // That job has set the file aside, and has died before a copy of its own.
  expect_resumes(all_hosts(), 4, true);
}

TEST_F(LocalCopies, OutlastAJobThatGoesBackOnlyToEvaluate) {
  die_at(8);
  {
    const auto job = job_on(world, rank);
    EXPECT_EQ(job->resume({.from = Start::at_or_before(3)}).step, 3);
    job->run.finish();
  }
  expect_resumes(all_hosts(), 8, true);
}

TEST_F(LocalCopies, AResumedOneIsSavedAtTheFinishFromAnyWorkingDirectory) {
  die_at(5);
  const fs::path before = fs::current_path();
  fs::current_path(run_directory);
  const auto job = job_on(world, rank);
  job->resume();
  job->run.finish();
  fs::current_path(before);
  expect_resumes(all_hosts(), 5, false);
}

TEST_F(LocalCopies, LeaveOutAStepWithNewNan) {
  std::vector<float> weights(3);
  {
    const auto job = job_on(world, rank);
    job->run.track("weights", view(weights));
    job->resume();
    train(*job, 1, rank);
    weights[1] = std::nanf("");
    job->step();
    // It waits for the copy, and then fails.
    agreed_error<Error>([&] { job->resume({.from = Start::file(directory / "none.h5")}); });
  }
  if (rank == 0) {
    EXPECT_THAT(warnings.lines, Contains(HasSubstr("step 2 has NaN")));
  }
  const auto job = job_on(world, rank);
  job->run.track("weights", view(weights));
  EXPECT_EQ(job->resume().step, 1);
  EXPECT_EQ(weights[1], 0);
}

TEST_F(LocalCopies, ComeBackAfterAPromisedSaveThoughASaveIsAlwaysInFlight) {
  options.save_every = {.steps = 1};
  options.save_at = {1};
  options.background = Background();
  const auto job = job_on(world, rank);
  job->resume();
  job->step();
  job->step();
  train(*job, 3, rank);
  job->run.finish();
}

TEST_F(LocalCopies, TheLastWholeOneStaysWhenNoMoreFit) {
  die_at(4);
  const Intercept full(
      host(size - 1), [](const SystemCall& call) { return call.name == "fallocate" ? ENOSPC : 0; });
  {
    const auto job = job_on(world, rank);
    job->resume();
    job->step();
    agreed_error<Error>([&] { job->resume({.from = Start::file(directory / "none.h5")}); });
  }
  const auto job = job_on(world, rank);
  EXPECT_EQ(job->resume().step, 4);
}

TEST_F(LocalCopies, AStartingPointAppliesOnce) {
  options.save_every = {.steps = 4};
  die_at(9);
  const ResumeOptions back{.from = Start::at_or_before(4)};
  die_at(6, /*history=*/1, back);
  const auto job = job_on(world, rank);
  const ResumeReport report = job->resume(back);
  EXPECT_TRUE(report.local);
  EXPECT_EQ(report.step, 6);
  EXPECT_EQ(job->saved_history, 1);
  job->run.finish();
  expect_resumes(all_hosts(), 6, false);
}

TEST_F(LocalCopies, GoingBackDuringAJobTakesTheCheckpoint) {
  {
    const auto job = job_on(world, rank);
    job->resume();
    train(*job, 5, rank);
    EXPECT_EQ(job->resume().step, 3);
  }
  expect_resumes(all_hosts(), 3, false);
}

TEST_F(LocalCopies, GoOnBesideASlowSaveWhichIsMadeUpForIfItIsLost) {
  options.save_every = {.steps = 10};
  options.background = Background();
  {
    std::atomic<bool> is_dying = false;
    const Intercept slow(run_directory, [&](const SystemCall& call) {
      if (call.name != "fallocate") return 0;
      return is_dying ? EIO : Intercept::hold;
    });
    const auto job = job_on(world, rank);
    job->resume();
    train(*job, 12, rank);
    MPI_Barrier(MPI_COMM_WORLD);
    is_dying = true;
  }
  options.background.reset();
  const auto job = job_on(world, rank);
  EXPECT_EQ(job->resume().step, 12);
  EXPECT_EQ(job->step().saved.value_or(Saved()).file.step, 13);
  EXPECT_FALSE(job->step().saved);
  if (rank == 0) {
    EXPECT_THAT(warnings.lines, Contains(HasSubstr("died before step 10 had reached")));
  }
  job->run.finish();
}

TEST_F(LocalCopies, DoNotPassAStepThatSomeoneCountsOn) {
  options.save_every = {};
  options.save_at = {2};
  options.background = Background();
  {
    std::atomic<bool> is_dying = false;
    const Intercept slow(run_directory, [&](const SystemCall& call) {
      if (call.name != "fallocate") return 0;
      return is_dying ? EIO : Intercept::hold;
    });
    const auto job = job_on(world, rank);
    job->resume();
    train(*job, 1, rank);
    for (int i = 0; i < 5; ++i) job->step();
    MPI_Barrier(MPI_COMM_WORLD);
    is_dying = true;
  }
  expect_resumes(all_hosts(), 1, true);
}

TEST_F(LocalCopies, IfTheyDoNotFitTheJobSaysSoOnceAndSavesAsEver) {
  on_root([&] { fs::create_directory(host(size - 1)); });
  const Intercept full(
      host(size - 1), [](const SystemCall& call) { return call.name == "fallocate" ? ENOSPC : 0; });
  const auto job = job_on(world, rank);
  job->resume();
  for (int step = 1; step <= 7; ++step) EXPECT_EQ(job->step().saved.has_value(), step % 3 == 0);
  EXPECT_EQ(job->run.finish(), 0);
  if (rank == 0) {
    EXPECT_THAT(warnings.lines, ElementsAre(AllOf(HasSubstr("going on without local copies"),
                                                  HasSubstr("No space left"))));
  }
  EXPECT_TRUE(fs::is_empty(host(rank)));
}

TEST_F(LocalCopies, ADirectoryThatCannotBeMadeIsNoReasonToStop) {
  on_root([&] { write_file(host(size - 1), "a file"); });
  const auto job = job_on(world, rank);
  job->resume();
  job->step();
  EXPECT_EQ(job->run.finish(), 0);
  EXPECT_EQ(warnings.lines.size(), rank == 0 ? 1 : 0);
  EXPECT_TRUE(is_last || fs::is_empty(host(rank)));
}

TEST_F(LocalCopies, AJobThatFinishesOrStopsLeavesNothingOnTheHosts) {
  options.stop_at_step = 2;
  for (const int status : {Run::requeue_status, 0}) {
    const auto job = job_on(world, rank);
    job->resume();
    job->step();
    job->step();
    EXPECT_EQ(job->run.finish(), status);
    EXPECT_TRUE(fs::is_empty(host(rank)));
  }
  EXPECT_THAT(warnings.lines, IsEmpty());
}

TEST_F(LocalCopies, AFailedLastSaveKeepsThem) {
  {
    const auto job = job_on(world, rank);
    job->resume();
    train(*job, 2, rank);
    const Intercept full(run_directory, [](const SystemCall& call) {
      return call.name == "fallocate" ? ENOSPC : 0;
    });
    agreed_error<IoError>([&] { job->run.finish(); });
  }
  expect_resumes(all_hosts(), 2, true);
}

TEST(Spread, EveryByteHasOnePlaceInOnePart) {
  for (const std::uint64_t stripes : {1, 2, 5, 12, 13, 25}) {
    for (const auto& [hosts, run] : {std::pair(1U, 1U), {2, 1}, {3, 4}, {4, 2}, {7, 1}}) {
      const detail::Spread spread{(stripes * detail::window_bytes) - 5, hosts, run};
      std::vector<std::uint64_t> ends(spread.parts());
      for (std::uint64_t stripe = 0; stripe < stripes; ++stripe) {
        const std::uint64_t part = spread.part_of(stripe);
        EXPECT_EQ(spread.stripe_at(part, spread.place_of(stripe)), stripe);
        EXPECT_EQ(spread.offset_in_part(stripe, spread.stored(stripe).begin), ends.at(part));
        ends.at(part) += spread.stored(stripe).size();
      }
      for (std::size_t part = 0; part < ends.size(); ++part)
        EXPECT_EQ(spread.part_bytes(part), ends[part]);
    }
  }
}

}  // namespace
}  // namespace relight::testing
