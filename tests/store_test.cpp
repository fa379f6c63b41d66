// The contract of a Store, which every kind must keep.
#include "store/directory.hpp"
#include "store/file.hpp"
#include "support/job.hpp"

namespace relight::testing {
namespace {

using detail::File;
using detail::FileStatus;

class Stores : public RunTest, public ::testing::WithParamInterface<std::string> {
 protected:
  [[nodiscard]] Names names() const {
    Names found;
    for (const auto& one : detail::list_directory(directory)) found.push_back(one.filename());
    return found;
  }

  std::shared_ptr<detail::Store> store =
      GetParam() == "memory" ? detail::make_memory_store(directory) : detail::make_posix_store();
  detail::Mount mount{directory, store};
  std::filesystem::path a = directory / "a";
  std::filesystem::path b = directory / "b";
};

INSTANTIATE_TEST_SUITE_P(, Stores, ::testing::Values("posix", "memory"),
                         [](const auto& kind) { return kind.param; });

TEST_P(Stores, AFileHoldsWhatWasWrittenAndZerosBetween) {
  File file = File::create(a, std::nullopt);
  static_cast<void>(file.preallocate(4));
  file.write_at(5, "late");
  file.write_at(0, "x");
  file.sync();
  file.close();
  EXPECT_EQ(detail::read_if_present(a), std::string("x\0\0\0\0late", 9));
  const File reader(a, O_RDONLY);
  EXPECT_EQ(std::pair(reader.size(), reader.read_at(6, 2)),
            std::pair(std::uint64_t{9}, std::string("at")));
  EXPECT_THAT(message_of<DamagedError>([&] { static_cast<void>(reader.read_at(8, 2)); }),
              HasSubstr("cut short"));
  EXPECT_THROW(reader.write_at(0, "y"), IoError);
  EXPECT_EQ(File(a, O_WRONLY | O_TRUNC).size(), 0);
}

TEST_P(Stores, WhatIsAbsentOrTakenIsToldApartFromAFailure) {
  EXPECT_FALSE(File::open_if_present(a, O_RDONLY) || store->remove(a) || detail::is_present(a));
  EXPECT_THAT(detail::list_directory(a), IsEmpty());
  EXPECT_THAT(message_of<IoError>([&] { File::create(a / "b", std::nullopt); }),
              AllOf(HasSubstr("a/b"), HasSubstr("No such")));
  EXPECT_FALSE(store->rename(a, b));
  EXPECT_THROW(detail::rename_file(a, b), IoError);
  File::create(a, std::nullopt);
  EXPECT_THAT(message_of<IoError>([&] { File::create(a, std::nullopt); }), HasSubstr("exists"));
  EXPECT_FALSE(store->make_directory(a));
  EXPECT_TRUE(store->make_directory(b));
  EXPECT_EQ(store->canonical(b / ".." / "a"), store->canonical(a));
  EXPECT_THROW(static_cast<void>(store->rename(a, b)), IoError);
  EXPECT_EQ(names(), Names({"a", "b"}));
}

TEST_P(Stores, ACommitReplacesTheNameAndAnOpenFileStays) {
  detail::replace_file(a, "old");
  const FileStatus before = detail::status_of(a);
  const File reader(a, O_RDONLY);
  detail::replace_file(a, "new");
  EXPECT_EQ(reader.duplicate(0).read_at(0, 3), "old");
  EXPECT_EQ(detail::read_if_present(a), "new");
  EXPECT_NE(detail::status_of(a), before);
  EXPECT_EQ(names(), Names{"a"});
}

TEST_P(Stores, AHardLinkIsTheSameFile) {
  detail::replace_file(a, "one");
  ASSERT_TRUE(store->hard_link(a, b));
  EXPECT_THROW(store->hard_link(a, b), IoError);
  EXPECT_TRUE(store->rename(a, b));
  EXPECT_TRUE(detail::is_same_file(a, b));
  EXPECT_EQ(detail::status_of(b).links, 2);
  EXPECT_TRUE(store->remove(a));
  EXPECT_EQ(detail::status_of(b).links, 1);
}

TEST_P(Stores, ALockHasOneHolderUntilItsFileIsClosed) {
  using Lock = detail::OpenFile::Lock;
  const File second(a, O_RDWR | O_CREAT);
  {
    const File first(a, O_RDWR);
    EXPECT_EQ(first.try_lock(), Lock::taken);
    EXPECT_EQ(second.try_lock(), Lock::busy);
  }
  EXPECT_EQ(second.try_lock(), Lock::taken);
}

TEST_P(Stores, AWholeRunNeedsNothingElse) {
  options.keep = {.last = 2, .best = 1, .metric = "loss"};
  options.background = Background();
  for (const std::vector<double>& losses : {std::vector<double>{3, 1, 2}, {5, 4}}) {
    Job job(directory, options);
    job.run.resume();
    job.train_with(losses);
    job.run.finish();
  }
  EXPECT_EQ(names(), Names({"best.h5", "events.jsonl", "last.h5", "lock", "run.json", "status.json",
                            step_file(2), step_file(4), step_file(5)}));
  EXPECT_EQ(resumed_step({.from = Start::best()}), 2);
  EXPECT_EQ(files_in(directory).empty(), GetParam() == "memory");
  EXPECT_THAT(warnings.lines, IsEmpty());
}

}  // namespace
}  // namespace relight::testing
