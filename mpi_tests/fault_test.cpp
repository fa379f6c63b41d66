// Failing calls, and damaged bytes.
#include <cerrno>

#include "fixtures.hpp"
#include "support/system_calls.hpp"

namespace {
std::size_t garbled_message_bytes = 0;
}

// MPI's profiling interface: messages of that size arrive with a flipped bit.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int MPI_Isend(const void* bytes, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request* request) {
  if (count > 0 && std::cmp_equal(count, garbled_message_bytes)) {
    static std::string garbled(static_cast<const char*>(bytes), garbled_message_bytes);
    garbled[77] = static_cast<char>(static_cast<const char*>(bytes)[77] ^ 1);
    bytes = garbled.data();
  }
  return PMPI_Isend(bytes, count, type, peer, tag, comm, request);
}

namespace relight::testing {
namespace {

/// One tensor that moves in place, one through aggregators, and one that all ranks hold.
class Faults : public EveryMode {
 protected:
  Faults() {
    state.track("rows", view(rows),
                {.placement = Placement::sharded({400'000L * size}, {400'000L * rank})});
    state.track("columns", view(columns, {100, 10}),
                {.placement = Placement::sharded({100, 10L * size}, {0, 10L * rank})});
    state.track("replica", view(replica)).track("version", version);
  }

  void set_version(int number) {
    version = number;
    for (Bytes* bytes : {&rows, &columns, &replica}) std::ranges::fill(*bytes, number);
  }

  [[nodiscard]] bool is_version(int number) const {
    const auto all_set = [&](const Bytes& bytes) {
      return std::ranges::count(bytes, number) == std::ssize(bytes);
    };
    return version == number && all_set(rows) && all_set(columns) && all_set(replica);
  }

  void save_version(int number) {
    set_version(number);
    save(world, path, state, {.io = io});
  }

  void expect_file_has_version(int number) {
    set_version(0);
    load(world, path, state, {.io = io});
    EXPECT_TRUE(is_version(number));
    on_root([&] { EXPECT_THAT(files_in(directory), ElementsAre("state.h5")); });
  }

  Bytes rows = Bytes(400'000);
  Bytes columns = Bytes(1000);
  Bytes replica = Bytes(300'001);
  int version = 0;
  State state;
};
RELIGHT_IN_EVERY_MODE(Faults);

TEST_P(Faults, TheDiskFillsAndSpaceReturns) {
  save_version(1);
  for (const std::string_view failing : {"fallocate", "write", "fsync", "rename"}) {
    SCOPED_TRACE(failing);
    {
      const Intercept full(
          directory, [&](const SystemCall& call) { return call.name == failing ? ENOSPC : 0; });
      EXPECT_THAT(agreed_error<IoError>([&] { save_version(2); }),
                  HasSubstr("No space left on device"));
    }
    expect_file_has_version(1);
  }
  save_version(3);
  expect_file_has_version(3);
}

TEST_P(Faults, EachWriteAndSyncOfOneRankFailsInTurn) {
  if (io == Io::collective)
    GTEST_SKIP() << "MPI-IO may hang; test_faults.py runs this as whole jobs";
  save_version(1);
  for (const int failing_rank : {0, size - 1}) {
    for (int nth = 0;; ++nth) {
      int calls = 0;
      bool failed = false;
      try {
        const Intercept fault(directory, [&](const SystemCall& call) {
          const bool counts =
              (call.name == "write" || call.name == "fsync") && call.path != directory;
          return counts && rank == failing_rank && calls++ == nth ? EIO : 0;
        });
        save_version(2);
      } catch (const IoError& error) {
        failed = true;
        EXPECT_EQ(error.rank(), failing_rank);
        EXPECT_THAT(error.what(), HasSubstr("Input/output error"));
      }
      const bool was_injected = sum(calls > nth ? 1 : 0) > 0;
      EXPECT_EQ(failed, was_injected) << "call " << nth;
      expect_file_has_version(was_injected ? 1 : 2);
      if (!was_injected) break;
    }
    save_version(1);
  }
}

TEST_P(Faults, InterruptedCallsAndShortWritesAreCarriedOn) {
  if (io == Io::collective) GTEST_SKIP() << "these calls are MPI-IO's";
  int calls = 0;
  {
    const Intercept flaky(directory, [&](const SystemCall& call) {
      if (call.name == "unlink") return 0;
      return ++calls % 2 == 0 ? EINTR : Intercept::short_write;
    });
    save_version(1);
  }
  EXPECT_GT(sum(static_cast<std::uint64_t>(calls)), 50);
  expect_file_has_version(1);
}

TEST_P(Faults, WithoutPreallocationItWarnsOnceAndGoesOn) {
  const Warnings warnings;
  const Intercept old(
      directory, [](const SystemCall& call) { return call.name == "fallocate" ? EOPNOTSUPP : 0; });
  save_version(1);
  save_version(2);
  EXPECT_EQ(sum(warnings.lines.size()), 1);
  expect_file_has_version(2);
}

TEST_P(Faults, OtherRanksSeeTheFileLate) {
  int refusals = 0;
  const Intercept late(directory, [&](const SystemCall& call) {
    const bool hidden = rank != 0 && call.name == "open" && call.path != directory && refusals < 3;
    refusals += hidden ? 1 : 0;
    return hidden ? ENOENT : 0;
  });
  const int expected = rank == 0 || io == Io::gather ? 0 : 3;
  save_version(1);
  EXPECT_EQ(std::exchange(refusals, 0), expected);
  expect_file_has_version(1);
  EXPECT_EQ(refusals, expected);
}

TEST_P(Faults, DamageIsNamedAndVerifyingFirstLeavesTheStateAlone) {
  for (const std::string name : {"rows", "columns", "replica"}) {
    save_version(1);
    on_root([&] { damage_tensor(path, name); });
    set_version(0);
    EXPECT_THAT(agreed_error<DamagedError>(
                    [&] { load(world, path, state, {.io = io, .verify = Verify::first}); }),
                AllOf(HasSubstr("modified or damaged"), HasSubstr("/state/" + name),
                      Not(HasSubstr("overwritten"))));
    EXPECT_TRUE(is_version(0));
    EXPECT_THAT(agreed_error<DamagedError>([&] { load(world, path, state, {.io = io}); }),
                AllOf(HasSubstr("/state/" + name), HasSubstr("live tensors were overwritten")));
    EXPECT_EQ(version, 0);
  }
}

TEST_P(Faults, DamageInBytesThatNobodyAskedForIsFound) {
  save_version(1);
  on_root([&] { damage_tensor(path, "replica"); });
  Bytes start(10);
  State part =
      State().track("replica", view(start), {.placement = Placement::sharded({300'001}, {0})});
  agreed_error<DamagedError>([&] { load(world, path, part, {.io = io, .only = {"replica"}}); });
  EXPECT_NO_THROW(load(world, path, state, {.io = io, .only = {"rows"}}));
}

TEST_F(MpiTest, EveryHoldersCopyIsVerifiedAndReadErrorsAreNotDamage) {
  Bytes replica = random_bytes(300'001, 1);
  State state = State().track("replica", view(replica));
  save(world, path, state);
  const auto load_with = [&](const Intercept::Hook& on_the_read) {
    const Intercept fault(directory, [&](const SystemCall& call) {
      return call.name == "read" && call.size == replica.size() ? on_the_read(call) : 0;
    });
    load(world, path, state, {.io = Io::direct});
  };
  bool is_first = true;
  const auto corrupt = [&](const SystemCall& call) {
    if (std::exchange(is_first, false)) call.bytes[77] ^= 1;
    return 0;
  };
  EXPECT_THAT(agreed_error<IoError>([&] { load_with(corrupt); }),
              HasSubstr("is whole, but reading it gave wrong bytes for /state/replica"));
  EXPECT_THAT(agreed_error<IoError>([&] { load_with([](const SystemCall&) { return EIO; }); }),
              HasSubstr("Input/output error"));
  if (size == 1) return;
  garbled_message_bytes = replica.size();
  EXPECT_THAT(agreed_error<IoError>([&] { load(world, path, state); }),
              HasSubstr("wrong bytes for /state/replica"));
  garbled_message_bytes = 0;
}

}  // namespace
}  // namespace relight::testing
