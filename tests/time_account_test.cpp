// The automatic interval, and where a run's time has gone.
#include <thread>

#include "catalog/launches.hpp"
#include "run/progress_clock.hpp"
#include "state/json.hpp"
#include "support/helpers.hpp"

namespace relight::testing {
namespace {

using detail::JobProgress;

class TimeOfARun : public SoloTest {
 protected:
  [[nodiscard]] Value::List events_of(const std::string& kind) const {
    Value::List events = detail::read_history(directory).events;
    std::erase_if(events, [&](const Value& event) { return event.at("event").string() != kind; });
    return events;
  }

  /// Returns the steps that were saved.
  std::vector<std::int64_t> make_steps(const RunOptions& options, int count, bool finishes) {
    relight::Run run(solo, directory, options);
    run.track("number", number).resume();
    std::vector<std::int64_t> saved;
    for (int i = 0; i < count; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      if (run.end_step().saved) saved.push_back(run.step());
    }
    if (finishes) run.finish();
    return saved;
  }

  static Value event(const char* kind, double at, std::int64_t step, Value::Map more = {}) {
    more.insert({{"event", kind}, {"time", "2026-01-01T00:00:00Z"}, {"at", at}, {"step", step}});
    return more;
  }

  int number = 0;
  Warnings warnings;
};

TEST_F(TimeOfARun, TheAutomaticIntervalIsYoungsAndIsRemembered) {
  const RunOptions options{.save_every = {.automatic = true},
                           .time_between_failures = std::chrono::hours(1000)};
  EXPECT_THAT(make_steps(options, 20, true), ElementsAre(1));
  const Value choice = events_of("interval").front();
  EXPECT_DOUBLE_EQ(choice.at("seconds").real(),
                   std::sqrt(2 * choice.at("stall_seconds").real() * 3'600'000));
  EXPECT_THAT(choice.at("reason").string(), HasSubstr("every 41.7 days (as given)"));
  EXPECT_THAT(make_steps(options, 20, true), IsEmpty());
}

TEST_F(TimeOfARun, FailuresShortenTheAutomaticInterval) {
  const RunOptions options{.save_every = {.automatic = true}};
  make_steps(options, 3, true);
  EXPECT_THAT(events_of("interval").back().at("reason").string(),
              HasSubstr("263.9 days (a published rate, for 1 host)"));
  make_steps(options, 3, false);
  make_steps(options, 3, false);
  EXPECT_THAT(make_steps(options, 400, true), Not(IsEmpty()));
  EXPECT_THAT(events_of("interval").back().at("reason").string(), HasSubstr("has had 2 in"));
}

TEST_F(TimeOfARun, OnlyTheScheduleCanBeAutomatic) {
  EXPECT_THAT(message_of<UsageError>(
                  [&] { make_steps({.local = {.every = {.automatic = true}}}, 0, true); }),
              HasSubstr("only save_every"));
  EXPECT_THAT(message_of<UsageError>(
                  [&] { make_steps({.time_between_failures = std::chrono::hours(0)}, 0, true); }),
              HasSubstr("must be positive"));
}

TEST_F(TimeOfARun, IsSharedOutAmongTheFiveKinds) {
  // The first job trains 100 steps of a second, saves for 10 s and hangs for 20. After 70 s in the
  // queue, the second needs 30 s to resume step 60.
  const JobProgress first{"a", 100, 130, 100, 10};
  const JobProgress second{"b", 150, 325, 90, 5};
  const detail::History history{
      {event("start", 0, 0, {{"launch", "a"}}), event("save", 70, 60, {{"seconds", 10.0}}),
       event("start", 230, 60,
             {{"launch", "b"}, {"launched_at", 200.0}, {"previous", first.to_value()}}),
       event("finish", 325, 150, {{"progress", second.to_value()}})}};
  const detail::TimeAccount account(detail::list_stretches(history, std::nullopt));
  EXPECT_DOUBLE_EQ(account.kept, 150);
  EXPECT_DOUBLE_EQ(account.redone, 40);
  EXPECT_DOUBLE_EQ(account.saving, 15);
  EXPECT_DOUBLE_EQ(account.restarting, 30);
  EXPECT_DOUBLE_EQ(account.waiting, 90);
}

TEST_F(TimeOfARun, AHangInASaveIsNeitherSavingNorTraining) {
  detail::ProgressClock clock(directory, "a", 0);
  {
    const detail::ProgressClock::Saving saving(&clock);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_EQ(clock.read().saving_seconds + clock.read().training_seconds, 0);
  }
  EXPECT_GE(clock.read().saving_seconds, 0.02);
}

TEST_F(TimeOfARun, ARollbackUndoesWorkAndAnEarlierReleasesEventsCount) {
  write_file(directory / "events.jsonl", R"(
{"event":"start","time":"2026-01-01T00:00:00Z","launch":"a","step":0}
{"event":"save","time":"2026-01-01T00:00:52Z","step":50,"seconds":2.0}
{"event":"save","time":"noon","step":"edited"}
{"event":"save","time":"2026-01-01T00:01:44Z","step":100,"seconds":2.0}
{"event":"finish","time":"2026-01-01T00:01:44Z","step":100}
{"event":"rollback","time":"2026-01-02T00:00:00Z","step":50}
)");
  const detail::TimeAccount account(
      detail::list_stretches(detail::read_history(directory), std::nullopt));
  EXPECT_DOUBLE_EQ(account.kept, 50);
  EXPECT_DOUBLE_EQ(account.redone, 50);
  EXPECT_DOUBLE_EQ(account.total(), 104);
}

}  // namespace
}  // namespace relight::testing
