// The choices for each kind of file system. The disk is local, and each rank plays a host of its
// own.
#include <numeric>

#include "fixtures.hpp"
#include "store/store.hpp"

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

  static constexpr std::int64_t count = 100'000;
  std::vector<std::int64_t> numbers = std::vector<std::int64_t>(count);
  State state;
  Warnings warnings;
};

TEST_F(FileSystems, EachGetsItsMode) {
  for (const auto& [kind, blocking, background] :
       {std::tuple(FileSystem::lustre, Io::direct, Io::direct),
        {FileSystem::coherent, Io::direct, Io::direct},
        {FileSystem::nfs, Io::collective, Io::gather},
        {FileSystem::unknown, Io::collective, Io::gather},
        {FileSystem::local, Io::gather, Io::gather}}) {
    const detail::Mount mounted = mount(kind);
    EXPECT_EQ(save(world, path, state).io, blocking);
    expect_loads(Io::direct);
    EXPECT_EQ(save_async(world, path, state).wait().value_or(SaveReport()).io, background);
    expect_loads(Io::direct);
  }
  EXPECT_THAT(warnings.lines, IsEmpty());
}

TEST_F(FileSystems, DirectWritesToNfsAreReadBack) {
  const detail::Mount mounted = mount(FileSystem::nfs);
  EXPECT_TRUE(save(world, path, state, {.io = Io::direct}).phase_seconds.contains("read_back"));
  EXPECT_EQ(warnings.lines.size(), rank == 0 ? 1 : 0);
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
