// Which calls reach MPI-IO and the kernel, and in what order.
#include "fixtures.hpp"
#include "support/system_calls.hpp"

namespace {

struct MpiIoCalls {
  std::uint64_t collective_bytes_written = 0;
  std::uint64_t collective_bytes_read = 0;
} mpi_io;

std::uint64_t bytes_of(int count, MPI_Datatype type) {
  int size = 0;
  PMPI_Type_size(type, &size);
  return static_cast<std::uint64_t>(count) * static_cast<std::uint64_t>(size);
}

}  // namespace

// MPI's profiling interface: HDF5's calls come here first.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int MPI_File_write_at_all(MPI_File file, MPI_Offset offset, const void* bytes, int count,
                          MPI_Datatype type, MPI_Status* status) {
  mpi_io.collective_bytes_written += bytes_of(count, type);
  return PMPI_File_write_at_all(file, offset, bytes, count, type, status);
}

int MPI_File_read_at_all(MPI_File file, MPI_Offset offset, void* bytes, int count,
                         MPI_Datatype type, MPI_Status* status) {
  mpi_io.collective_bytes_read += bytes_of(count, type);
  return PMPI_File_read_at_all(file, offset, bytes, count, type, status);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace relight::testing {
namespace {

class IoPattern : public EveryMode {
 protected:
  static constexpr std::int64_t row_count = 50'000;
  Bytes columns = random_bytes(row_count * 64, static_cast<std::uint64_t>(rank));
  State state =
      State().track("w", view(columns, {row_count, 64}),
                    {.placement = Placement::sharded({row_count, 64L * size}, {0, 64L * rank})});
};
RELIGHT_IN_EVERY_MODE(IoPattern);

TEST_P(IoPattern, TheBytesGoThroughCollectiveCallsInThatModeOnly) {
  mpi_io = {};
  save(world, path, state, {.io = io});
  load(world, path, state, {.io = io});
  for (const std::uint64_t bytes :
       {mpi_io.collective_bytes_written, mpi_io.collective_bytes_read}) {
    EXPECT_EQ(sum(bytes) / columns.size(), io == Io::collective ? size : 0);
  }
}

TEST_P(IoPattern, ColumnShardsAreNotMovedARowPerCall) {
  std::map<std::string_view, std::uint64_t> calls;
  {
    const Intercept count(directory, [&](const SystemCall& call) {
      ++calls[call.name];
      return 0;
    });
    save(world, path, state, {.io = io});
    load(world, path, state, {.io = io});
  }
  EXPECT_THAT(sum(calls["write"]), AllOf(::testing::Gt(0), ::testing::Lt(100)));
  EXPECT_THAT(sum(calls["read"]), AllOf(::testing::Gt(0), ::testing::Lt(300)));
  if (io == Io::gather && rank != 0) {
    EXPECT_EQ(calls["open"], 0);
  }
}

TEST_P(IoPattern, HoldersShareTheWritingOfAReplica) {
  if (io != Io::direct) GTEST_SKIP() << "the other modes choose their own writers";
  Bytes replica(48 << 20);
  std::uint64_t written = 0;
  const Intercept count(directory, [&](const SystemCall& call) {
    if (call.name == "write") written += call.size;
    return 0;
  });
  save(world, path, State().track("w", view(replica)), {.io = io});
  EXPECT_NEAR(static_cast<double>(written), static_cast<double>(replica.size()) / size, 1 << 20);
}

TEST_P(IoPattern, SpaceIsReservedFirstAndTheNameComesAfterEverySync) {
  Names calls;
  {
    const Intercept record(directory, [&](const SystemCall& call) {
      const bool is_checkpoint = call.path.extension() == ".tmp" || call.path == path;
      std::string name = call.path == directory ? "directory " : "";
      name += call.name;
      const bool matters = call.name != "open" && call.name != "read" && call.name != "unlink";
      if (matters && (is_checkpoint || call.path == directory) &&
          (calls.empty() || calls.back() != name)) {
        calls.push_back(name);
      }
      // No rank may still be at work when the file has its name.
      if (rank != 0) {
        EXPECT_FALSE(std::filesystem::exists(path));
      }
      return 0;
    });
    save(world, path, state, {.io = io});
  }
  if (rank == 0) {
    EXPECT_THAT(calls, ElementsAre("fallocate", "write", "fsync", "write", "fsync", "rename",
                                   "directory fsync"));
  } else if (io != Io::gather) {
    EXPECT_THAT(calls, ::testing::AnyOf(ElementsAre("write", "fsync"), ElementsAre("fsync")));
  }
}

}  // namespace
}  // namespace relight::testing
