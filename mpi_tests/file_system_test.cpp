// The choices for each kind of file system. The disk is local, and each rank plays a host of its
// own.
#include <numeric>

#include "fixtures.hpp"
#include "store/store.hpp"
#include "support/job.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

using detail::FileSystem;

class FileSystems : public MpiTest {
 protected:
  void SetUp() override {
    if (size == 1) GTEST_SKIP() << "needs two ranks";
    std::iota(numbers.begin(), numbers.end(), rank * count);
    state.track("numbers", view(numbers),
                {.placement = Placement::sharded({size * count}, {rank * count})});
  }

  [[nodiscard]] detail::Mount mount(FileSystem kind) const {
    return {directory, detail::make_posix_store(kind, "host " + std::to_string(rank))};
  }

  void expect_loads(Io io) {
    const std::vector<std::int64_t> saved = numbers;
    std::ranges::fill(numbers, -1);
    EXPECT_EQ(load(world, path, state).io, io);
    EXPECT_EQ(numbers, saved);
  }

  static constexpr std::int64_t count = 300'001;
  std::vector<std::int64_t> numbers = std::vector<std::int64_t>(count);
  State state;
  Warnings warnings;
};

TEST_F(FileSystems, EachGetsItsMode) {
  for (const auto& [kind, io] : {std::pair(FileSystem::lustre, Io::direct),
                                 {FileSystem::moosefs, Io::direct},
                                 {FileSystem::shared, Io::direct},
                                 {FileSystem::local, Io::gather}}) {
    const detail::Mount mounted = mount(kind);
    const SaveReport report = save(world, path, state);
    EXPECT_EQ(report.io, io);
    EXPECT_FALSE(report.phase_seconds.contains("read_back"));
    expect_loads(Io::direct);
    EXPECT_EQ(save_async(world, path, state).wait().value_or(SaveReport()).io, io);
    expect_loads(Io::direct);
  }
  EXPECT_THAT(warnings.lines, IsEmpty());
}

TEST_F(FileSystems, EachPageHasOneWritingHostAndAllHostsWrite) {
  // With nothing that ends on a page, by every way through the movers.
  const auto seed = static_cast<std::uint64_t>(rank);
  constexpr std::int64_t row_bytes = (40 << 20) + 3;
  std::vector<Bytes> held = {random_bytes(row_bytes, seed), random_bytes(3001L * 1003, seed),
                             random_bytes((9 << 20) + 1, 7), random_bytes((1 << 20) + 5, seed)};
  for (std::uint64_t i = 0; i < 50; ++i) held.push_back(random_bytes(1001 * (i + 1), i));
  state.track("rows", view(held[0]),
              {.placement = Placement::sharded({row_bytes * size}, {row_bytes * rank})});
  state.track("columns", view(held[1], {3001, 1003}),
              {.placement = Placement::sharded({3001, 1003L * size}, {0, 1003L * rank})});
  state.track("replica", view(held[2]));
  state.track("own", view(held[3]), {.placement = Placement::per_rank()});
  for (std::size_t i = 4; i < held.size(); ++i) state.track(std::to_string(i), view(held[i]));
  const std::vector<Bytes> saved = held;

  for (const auto& [kind, page] : {std::pair<FileSystem, std::uint64_t>(FileSystem::shared, 4096),
                                   {FileSystem::moosefs, 64 << 20}}) {
    // The last copies only a part of the state, and so writes in two passes.
    for (const auto& background :
         {std::optional<Background>(), {Background()}, {Background{.memory_bytes = 20 << 20}}}) {
      const detail::Mount mounted = mount(kind);
      std::vector<std::uint64_t> writers((256 << 20) / page);
      std::uint64_t own_bytes = 0;
      SaveReport report;
      {
        const Intercept watch(directory, [&, page = page](const SystemCall& call) {
          if (call.name != "write") return 0;
          const auto first = static_cast<std::uint64_t>(call.offset);
          for (auto at = first / page; at * page < first + call.size; ++at) writers.at(at) = 1;
          own_bytes += call.size;
          return 0;
        });
        report = background
                     ? save_async(world, path, state, {}, *background).wait().value_or(report)
                     : save(world, path, state);
      }
      MPI_Allreduce(MPI_IN_PLACE, writers.data(), static_cast<int>(writers.size()), MPI_UINT64_T,
                    MPI_SUM, MPI_COMM_WORLD);
      EXPECT_EQ(std::ranges::max(writers), 1);
      if (kind == FileSystem::shared) {
        EXPECT_GT(own_bytes, report.file_bytes / size * 2 / 3);
      }
      for (Bytes& bytes : held) std::ranges::fill(bytes, 0);
      expect_loads(Io::direct);
      EXPECT_TRUE(held == saved);
    }
  }
}

TEST_F(FileSystems, AFailedWriteOfASharedPageFailsTheSaveOnEveryRank) {
  const detail::Mount mounted = mount(FileSystem::shared);
  int failures = 0;
  const Intercept fault(directory, [&](const SystemCall& call) {
    const bool is_shared_page = call.name == "write" && call.size == 4096;
    return is_shared_page && ++failures > 0 ? ENOSPC : 0;
  });
  EXPECT_THAT(agreed_error<IoError>([&] { save(world, path, state); }), HasSubstr("No space"));
  EXPECT_GT(sum(failures), 0);
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(FileSystems, ALoadWaitsForAHostWhoseNameStillLeadsToAReplacedFile) {
  const detail::Mount mounted = mount(FileSystem::shared);
  save(world, path, state);
  int stale_reads = 3;
  const Intercept stale(directory, [&](const SystemCall& call) {
    return call.name == "read" && stale_reads-- > 0 ? ESTALE : 0;
  });
  expect_loads(Io::direct);
}

TEST_F(FileSystems, TheSaveAtAStopTakesTheModeOfTheBackgroundSaves) {
  const Variable site_default("RELIGHT_IO", "collective");
  Job job(directory, {.save_every = {.steps = 1}, .background = Background()}, world);
  job.step();
  job.run.request_stop();
  EXPECT_EQ(job.step().saved.value_or(Saved()).file.io, Io::direct);
  job.run.finish();
}

TEST_F(FileSystems, ASaveGoesOnIfLustreRefusesTheStriping) {
  const detail::Mount mounted = mount(FileSystem::lustre);
  save(world, path, state, {.tuning = {.hints = {{"striping_factor", "4"}}}});
  expect_loads(Io::direct);
  if (rank == 0) {
    EXPECT_THAT(warnings.lines, ElementsAre(HasSubstr("Lustre refused the striping")));
  }
}

TEST_F(FileSystems, AStoreThatOnlyRankZeroSeesIsReachedThroughIt) {
  const detail::Mount mounted(directory, detail::make_memory_store(directory));
  EXPECT_EQ(save(world, path, state).io, Io::gather);
  expect_loads(Io::gather);
  EXPECT_THAT(files_in(directory), IsEmpty());
}

}  // namespace
}  // namespace relight::testing
