// What a path may be besides a plain file of ours.
#include "support/job.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

namespace fs = std::filesystem;
using Paths = RunTest;

TEST_F(Paths, ASaveKeepsThePermissionsOfTheFileThatItReplaces) {
  save(solo, path, State());
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  save(solo, path, State());
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Paths, ASaveGoesThroughASymbolicLink) {
  fs::create_directory(directory / "scratch");
  fs::create_symlink("scratch/real.h5", path);
  for (const int step : {1, 2}) {
    save(solo, path, State(), {.step = step});
    State state;
    EXPECT_EQ(load(solo, directory / "scratch/real.h5", state).step, step);
  }
  EXPECT_TRUE(fs::is_symlink(path));
}

TEST_F(Paths, ADanglingLinkAsARunsDirectoryIsNamed) {
  fs::create_symlink("purged", directory / "run");
  EXPECT_THAT(message_of<IoError>([&] { Job(directory / "run", options); }),
              AllOf(HasSubstr("is a link to"), HasSubstr("purged")));
}

TEST_F(Paths, OneBadReadOfMetadataIsNoDamage) {
  train_to(2);
  for (int bad = 0, reads = 1; bad < reads; ++bad) {
    reads = 0;
    const Intercept flaky(directory, [&](const SystemCall& call) {
      const bool is_metadata =
          call.name == "read" && call.path.filename() == step_file(2) && call.size > 0;
      if (is_metadata && reads++ == bad) call.bytes[0] ^= 1;
      return 0;
    });
    try {
      EXPECT_EQ(resumed_step(), 2);
    } catch (const IoError& error) {
      EXPECT_THAT(error.what(), ::testing::AnyOf(HasSubstr("is whole"), HasSubstr("was replaced")));
    }
  }
  EXPECT_EQ(steps_in(directory), Steps({1, 2}));
}

}  // namespace
}  // namespace relight::testing
