// What a Run can tell from what its objects held at the launch.
#include "support/job.hpp"

namespace relight::testing {
namespace {

class Launches : public RunTest {
 protected:
  /// Makes one step, and returns what the resume said.
  LoadReport launch(int given_limit, std::uint64_t seed, Settings settings = Settings::saved) {
    limit = given_limit;
    seen = 0;
    Sampler sampler(solo, {.size = 10, .global_batch = 2, .seed = seed});
    relight::Run run(solo, directory, options);
    run.track("limit", limit).track("seen", seen).track("sampler", sampler);
    const ResumeReport report = run.resume({.settings = settings});
    seed_in_use = sampler.options().seed;
    ++seen;
    run.end_step();
    return report.load.value_or(LoadReport());
  }

  int limit = 0;
  int seen = 0;
  std::uint64_t seed_in_use = 0;
};

TEST_F(Launches, ProgressComesBackWithoutAWord) {
  launch(5, 1);
  launch(5, 1);
  EXPECT_TRUE(launch(5, 1).exact());
  EXPECT_EQ(seen, 3);
  EXPECT_THAT(warnings.lines, IsEmpty());
}

TEST_F(Launches, AChangedSettingIsNamedUntilTheUserChoosesIt) {
  launch(5, 1);
  for (int again = 0; again < 2; ++again) {
    EXPECT_THAT(launch(6, 2).overwritten_settings,
                ElementsAre("limit was 5 and is now 6", "sampler.seed was 1 and is now 2"));
    EXPECT_EQ(std::pair(limit, seed_in_use), std::pair(5, std::uint64_t{1}));
  }
  EXPECT_EQ(warnings.lines.size(), 2);
  EXPECT_FALSE(launch(6, 2, Settings::new_ones).exact());
  EXPECT_EQ(std::tuple(limit, seed_in_use, seen), std::tuple(6, std::uint64_t{2}, 4));
  const LoadReport settled = launch(6, 2);
  EXPECT_TRUE(settled.exact() && settled.overwritten_settings.empty());
}

TEST_F(Launches, AFreshResumeRefusesWhatASaveWould) {
  Declares twice([&](const Entry& entry) {
    entry["a"].track(limit);
    entry["a"].track(seen);
  });
  relight::Run run(solo, directory, options);
  run.track("twice", twice);
  EXPECT_THAT(message_of<UsageError>([&] { run.resume(); }), HasSubstr("two entries"));
}

}  // namespace
}  // namespace relight::testing
