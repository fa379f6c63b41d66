// Which calls reach MPI-IO and the kernel, and in what order.
#include <fcntl.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "fixtures.hpp"
#include "store/file.hpp"
#include "support/system_calls.hpp"

namespace {

struct MpiIoCalls {
  std::uint64_t collective_bytes_written = 0;
  std::uint64_t collective_bytes_read = 0;
  int collective_calls = 0;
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
  ++mpi_io.collective_calls;
  mpi_io.collective_bytes_written += bytes_of(count, type);
  return PMPI_File_write_at_all(file, offset, bytes, count, type, status);
}

int MPI_File_read_at_all(MPI_File file, MPI_Offset offset, void* bytes, int count,
                         MPI_Datatype type, MPI_Status* status) {
  ++mpi_io.collective_calls;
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

TEST_P(IoPattern, SmallTensorsAreNotMovedOnePerCall) {
  std::vector<Bytes> small(444, Bytes(1000));
  State many;
  for (std::size_t i = 0; i < small.size(); ++i) {
    many.track(std::to_string(i), view(small[i]),
               {.placement = Placement::sharded({1000L * size}, {1000L * rank})});
  }
  mpi_io = {};
  save(world, path, many, {.io = io});
  load(world, path, many, {.io = io});
  EXPECT_LT(mpi_io.collective_calls, 20);
  EXPECT_EQ(mpi_io.collective_calls > 0, io == Io::collective);
}

TEST_F(MpiTest, SmallNeighborsAreReadFromTheCacheTogether) {
  std::vector<Bytes> tensors(600);
  State many;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    tensors[i] = random_bytes(i % 100 == 50 ? 9000 : 1000 + i, i);
    many.track(std::to_string(1000 + i), view(tensors[i]));
  }
  const std::vector<Bytes> saved = tensors;
  save(world, path, many);
  for (Bytes& bytes : tensors) std::ranges::fill(bytes, 0);
  int reads = 0;
  const Intercept count(directory, [&](const SystemCall& call) {
    reads += call.name == "read" ? 1 : 0;
    return 0;
  });
  load(world, path, many, {.io = Io::direct});
  EXPECT_TRUE(tensors == saved);
  EXPECT_LT(reads, 60);
}

TEST_F(MpiTest, ReadingAheadTakesFewThreadsHoweverManyRangesThereAre) {
  Bytes own(100 << 20);
  State state = State().track("own", view(own), {.placement = Placement::per_rank()});
  save(world, path, state);
  on_root([&] {
    ::posix_fadvise(detail::File(path, O_RDONLY).descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  });
  std::set<pid_t> threads;
  const Intercept note(directory, [&](const SystemCall& /*call*/) {
    threads.insert(::gettid());
    return 0;
  });
  load(world, path, state, {.io = Io::direct});
  EXPECT_LE(threads.size(), 12);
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

TEST_P(IoPattern, AReplicaIsReadOnceAndPassedOn) {
  // More than one batch of the relay, into contiguous and transposed memory, and twice on a rank.
  constexpr std::int64_t side = 3000;
  const Bytes original = random_bytes(side * side * 8, 7);
  Bytes plain = original;
  Bytes small = random_bytes(100, 8);
  const TensorView whole{plain.data(), DType::int64, {side, side}};
  save(world, path, State().track("w", whole).track("tied", whole).track("small", view(small)),
       {.io = Io::direct});
  Bytes transposed(original.size());
  std::ranges::fill(plain, 0);
  small.assign(100, 0);
  State loaded;
  loaded.track("w", whole).track("small", view(small));
  if (is_last)
    loaded.track("tied", TensorView{transposed.data(), DType::int64, {side, side}, {1, side}});

  std::uint64_t read = 0;
  const Intercept count(directory, [&](const SystemCall& call) {
    if (call.name == "read") read += call.size;
    return 0;
  });
  load(world, path, loaded, {.io = io});
  EXPECT_TRUE(plain == original);
  EXPECT_EQ(small, random_bytes(100, 8));
  for (std::int64_t i = 0; is_last && i < side * side; i += 997) {
    EXPECT_EQ(transposed[8 * ((i % side * side) + (i / side))], original[8 * i]);
  }
  // MPI-IO reads as it sees fit.
  if (io != Io::collective) {
    EXPECT_NEAR(static_cast<double>(sum(read)), static_cast<double>(original.size()), 1 << 20);
  }
}

TEST_F(MpiTest, ThreadsShareTheWorkAndTheirFailures) {
  Bytes own = random_bytes(40 << 20, static_cast<std::uint64_t>(rank));
  State state;
  state.track("w", view(own), {.placement = Placement::per_rank()});
  std::set<std::thread::id> writers;
  int verdict = 0;
  const Intercept watch(directory, [&, owner = std::this_thread::get_id()](const SystemCall& call) {
    if (call.name != "write" || call.size < (1 << 20)) return 0;
    writers.insert(std::this_thread::get_id());
    if (writers.size() < 3) return Intercept::hold;
    return std::this_thread::get_id() != owner && is_last ? verdict : 0;
  });
  const IoTuning tuning{.threads = 3};
  save(world, path, state, {.io = Io::direct, .tuning = tuning});
  EXPECT_EQ(writers.size(), 3);
  std::ranges::fill(own, 0);
  writers.clear();
  verdict = EIO;
  agreed_error<IoError>([&] { save(world, path, state, {.io = Io::direct, .tuning = tuning}); });
  load(world, path, state, {.tuning = tuning});
  EXPECT_TRUE(own == random_bytes(40 << 20, static_cast<std::uint64_t>(rank)));
}

TEST_F(MpiTest, RankZerosEnvironmentFillsInWhatTheProgramLeftOpen) {
  const State state;
  const Variable io("RELIGHT_IO", rank == 0 ? "gather\r" : "nonsense");
  const Variable alignment("RELIGHT_ALIGNMENT", " 1 MiB");
  const Variable hints("RELIGHT_HINTS", "cb_nodes = 1; striping_factor=2;");
  const SaveReport by_default = save(world, path, state);
  EXPECT_EQ(by_default.io, Io::gather);
  EXPECT_GT(by_default.file_bytes, 1 << 20);
  const SaveReport chosen =
      save(world, path, state, {.io = Io::direct, .tuning = {.alignment_bytes = 4096}});
  EXPECT_EQ(chosen.io, Io::direct);
  EXPECT_LT(chosen.file_bytes, 1 << 20);

  const Variable collective("RELIGHT_IO", "collective");
  EXPECT_EQ(save_async(world, path, state).wait().value_or(SaveReport()).io, Io::direct);
  for (const auto& [name, text] :
       std::vector<std::pair<const char*, const char*>>{{"RELIGHT_IO", "fast"},
                                                        {"RELIGHT_ALIGNMENT", "1MB"},
                                                        {"RELIGHT_ALIGNMENT", "5000"},
                                                        {"RELIGHT_THREADS", "many"},
                                                        {"RELIGHT_HINTS", "striping_factor"},
                                                        {"RELIGHT_HINTS", "striping_factor=x"}}) {
    const Variable wrong(name, text);
    EXPECT_THAT(agreed_error<UsageError>([&] { save(world, path, state); }), HasSubstr(name));
  }
}

TEST_F(MpiTest, RanksOfOneHostTakeTheirColumnsFromEachOthersMemory) {
  if (size == 1) GTEST_SKIP() << "there are no others";
  constexpr std::int64_t rows = 17'001;
  const Bytes saved = random_bytes(rows * 1003, static_cast<std::uint64_t>(rank));
  Bytes own = saved;
  State state;
  state.track("columns", view(own, {rows, 1003}),
              {.placement = Placement::sharded({rows, 1003L * size}, {0, 1003L * rank})});
  save(world, path, state);
  const auto load_with = [&](const std::string& directory_watched, const Intercept::Hook& hook) {
    std::ranges::fill(own, 0);
    const Intercept watch(directory_watched, hook);
    load(world, path, state);
  };
  for (const int answer : {0, EACCES}) {
    int peers = 0;
    load_with("/proc", [&](const SystemCall& call) {
      const bool is_peers = call.name == "open" && call.path.parent_path().filename() == "fd" &&
                            !call.path.native().starts_with("/proc/self");
      peers += is_peers ? 1 : 0;
      return is_peers && is_last ? answer : 0;
    });
    EXPECT_EQ(peers, size - 1);
    EXPECT_TRUE(own == saved);
  }
  int reads = 0;
  EXPECT_THAT(agreed_error<IoError>([&] {
                load_with(directory, [&](const SystemCall& call) {
                  return is_last && call.size > (1 << 20) && ++reads == 3 ? EIO : 0;
                });
              }),
              HasSubstr("Input/output error"));
  on_root([&] { damage_tensor(path, "columns"); });
  agreed_error<DamagedError>([&] { load(world, path, state); });
}

TEST_P(IoPattern, AFileThatIsNotInTheCacheLoadsOrFailsLikeAnyOther) {
  // Odd sizes, so that nothing ends on a page.
  Bytes replica = random_bytes((30 << 20) + 3, 1);
  Bytes own = random_bytes((25 << 20) + 5, 2 + static_cast<std::uint64_t>(rank));
  state.track("replica", view(replica))
      .track("own", view(own), {.placement = Placement::per_rank()});
  const auto saved = std::tuple(columns, replica, own);
  save(world, path, state, {.io = Io::direct});
  const auto load_cold = [&] {
    for (Bytes* bytes : {&columns, &replica, &own}) std::ranges::fill(*bytes, 0);
    on_root([&] {
      ::posix_fadvise(detail::File(path, O_RDONLY).descriptor(), 0, 0, POSIX_FADV_DONTNEED);
    });
    load(world, path, state, {.io = io});
  };
  load_cold();
  EXPECT_TRUE(saved == std::tie(columns, replica, own));
  if (io == Io::collective) return;
  for (const int failing : {1, 3, 5}) {
    int large_reads = 0;
    const Intercept fault(directory, [&](const SystemCall& call) {
      return rank == 0 && call.name == "read" && call.size > (400 << 10) && ++large_reads == failing
                 ? EIO
                 : 0;
    });
    EXPECT_THAT(agreed_error<IoError>(load_cold), HasSubstr("Input/output error"));
  }
}

}  // namespace
}  // namespace relight::testing
