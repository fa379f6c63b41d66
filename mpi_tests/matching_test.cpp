// How a file and a state are matched: keys, world sizes, replicas, and the report.
#include "fixtures.hpp"

namespace relight::testing {
namespace {

using ::testing::Each;
const TrackOptions per_rank = {.placement = Placement::per_rank()};

class Matching : public EveryMode {
 protected:
  std::vector<float> weights = {1, 2, 3};
  std::vector<float> moments = {4, 5};
  int count = 6;

  void save_three_and_forget() {
    State state;
    state.track("weights", view(weights)).track("moments", view(moments)).track("count", count);
    save(world, path, state, {.io = io});
    std::ranges::fill(weights, 0);
    std::ranges::fill(moments, 0);
    count = 0;
  }
};
RELIGHT_IN_EVERY_MODE(Matching);

TEST_P(Matching, StrictKeysListWhatIsMissingAndUnusedAndLenientKeysSkipIt) {
  save_three_and_forget();
  int extra = 8;
  State state;
  state.track("weights", view(weights)).track("count", count);
  if (is_last) state.track("extra", extra);
  EXPECT_THAT(
      agreed_error<IncompatibleError>([&] { load(world, path, state, {.io = io}); }),
      AllOf(HasSubstr("Missing from the file: extra."), HasSubstr("Not asked for: moments."),
            HasSubstr("Its objects are: count, moments, weights."), HasSubstr("`exclude`")));
  EXPECT_THAT(weights, Each(0));
  EXPECT_EQ(count, 0);
  EXPECT_THAT(load(world, path, state, {.io = io, .exclude = {"extra", "moments"}}).restored,
              Contains("weights"));

  const LoadReport report = load(world, path, state, {.io = io, .keys = Match::lenient});
  EXPECT_THAT(report.missing, ElementsAre("extra"));
  EXPECT_THAT(report.unused, ElementsAre("moments"));
  EXPECT_THAT(report.generators, ElementsAre("relight/python_random", "relight/std_engine"));
  EXPECT_THAT(report.restored,
              ElementsAre("count", "relight/python_random", "relight/std_engine", "weights"));
  EXPECT_FALSE(report.exact());
  EXPECT_THAT(weights, ElementsAre(1, 2, 3));
  EXPECT_EQ(extra, 8);
}

TEST_P(Matching, MismatchesAreListedWithBothShapesAndNothingChanges) {
  save_three_and_forget();
  std::vector<double> doubles(2);
  std::vector<float> longer(4);
  State state;
  state.track("weights", view(is_last ? longer : weights)).track("moments", view(doubles));
  state.track("count", view(moments));
  EXPECT_THAT(agreed_error<IncompatibleError>(
                  [&] { load(world, path, state, {.io = io, .keys = Match::lenient}); }),
              AllOf(HasSubstr("weights is float32[3] in the file but float32[4] here"),
                    HasSubstr("moments is float32[2] in the file but float64[2] here"),
                    HasSubstr("count is a value in the file")));
  EXPECT_THAT(weights, Each(0));
}

TEST_P(Matching, ChosenPartsLoadOnAnyWorldSize) {
  save_three_and_forget();
  on_ranks(1, [&](const Communicator& comm) {
    State state;
    state.track("weights", view(weights)).track("moments", view(moments));
    const Value generator_before = python_random().state();
    const LoadReport report = load(comm, path, state, {.io = io, .only = {"weights"}});
    EXPECT_THAT(report.restored, ElementsAre("weights"));
    EXPECT_FALSE(report.exact());
    EXPECT_THAT(weights, ElementsAre(1, 2, 3));
    EXPECT_THAT(moments, Each(0));
    EXPECT_EQ(python_random().state(), generator_before);
    EXPECT_THAT(message_of<UsageError>([&] { load(comm, path, state, {.only = {"wieghts"}}); }),
                HasSubstr("'wieghts', which no rank tracks"));
  });
}

TEST_P(Matching, KeyMappingsAndRenames) {
  Declares stage([&](const Entry& entry) { entry["0"]["weight"].track(view(weights)); });
  State mapped;
  mapped.track("old", stage, {.map_key = [](const std::string& key) { return "encoder." + key; }});
  EXPECT_THAT(save(world, path, mapped, {.io = io}).differing, IsEmpty());
  std::ranges::fill(weights, 0);

  const LoadOptions options{.io = io,
                            .renames = {{"old", "x"}, {"old/enc", "y"}, {"old/encoder", "new"}}};
  EXPECT_THAT(load(world, path, State().track("new", stage), options).restored,
              Contains("new/0.weight"));
  EXPECT_THAT(weights, ElementsAre(1, 2, 3));
}

TEST_P(Matching, AFractionNeverLoadsAsZero) {
  double fraction = 0.9;
  save(world, path, State().track("weights", view(weights)).track("momentum", fraction),
       {.io = io});
  std::ranges::fill(weights, 0);

  int integer = 0;
  EXPECT_THAT(agreed_error<IncompatibleError>([&] {
                load(world, path,
                     State().track("weights", view(weights)).track("momentum", integer),
                     {.io = io});
              }),
              HasSubstr("momentum: expected an integer, found 0.9"));
  EXPECT_THAT(weights, Each(0));

  Value untyped = 0;
  load(world, path, State().track("momentum", untyped), {.io = io, .only = {"momentum"}});
  EXPECT_EQ(untyped, Value(0.9));
}

TEST_P(Matching, WeightsThatAreTiedHereButDifferInTheFileAreRefused) {
  std::vector<float> other = {7, 8, 9};
  save(world, path, State().track("a", view(weights)).track("b", view(other)), {.io = io});
  EXPECT_THAT(agreed_error<IncompatibleError>([&] {
                load(world, path, State().track("a", view(weights)).track("b", view(weights)),
                     {.io = io});
              }),
              HasSubstr("a and b share their memory here but differ in the file"));

  save(world, path, State().track("a", view(weights)).track("b", view(other), per_rank),
       {.io = io});
  EXPECT_THAT(agreed_error<IncompatibleError>([&] {
                load(world, path, State().track("a", view(weights)).track("b", view(weights)),
                     {.io = io});
              }),
              HasSubstr("differ in the file (live tensors were overwritten)"));
}

TEST_P(Matching, OneNameOfATiedWeightIsEnough) {
  std::vector<float> saved = {7, 8, 9};
  save(world, path, State().track("b", view(saved)), {.io = io});
  const LoadReport report =
      load(world, path, State().track("a", view(weights)).track("b", view(weights)), {.io = io});
  EXPECT_TRUE(report.exact());
  EXPECT_EQ(weights, saved);
}

TEST_P(Matching, ReplicasThatDifferComeBackToTheirRanksAndAreNeverMixed) {
  if (size == 1) GTEST_SKIP() << "needs replicas";
  std::vector<int> statistics(3'000'000, rank);
  count = rank;
  State state;
  state.track("statistics", view(statistics)).track("count", count).track("weights", view(weights));
  const Warnings warnings;
  EXPECT_THAT(save(world, path, state, {.io = io}).differing, ElementsAre("count", "statistics"));
  save(world, path, state, {.io = io});
  EXPECT_EQ(sum(warnings.lines.size()), 1);

  std::ranges::fill(statistics, -1);
  count = -1;
  EXPECT_TRUE(load(world, path, state, {.io = io}).exact());
  EXPECT_EQ(std::ranges::count(statistics, rank), statistics.size());
  EXPECT_EQ(count, rank);

  const auto expect_all_from_rank_0 = [&](const Communicator& comm) {
    std::vector<int> shared(statistics.size(), -1);
    load(comm, path, State().track("statistics", view(shared)), {.io = io, .only = {"statistics"}});
    EXPECT_EQ(std::ranges::count(shared, 0), shared.size());
  };
  on_ranks(size - 1, expect_all_from_rank_0);
  EXPECT_THAT(save(world, path, state, {.io = io, .compare_replicas = false}).differing,
              ElementsAre("count"));
  on_ranks(size, expect_all_from_rank_0);
}

TEST_P(Matching, SharedBoxesAreComparedToo) {
  if (size < 3) GTEST_SKIP() << "needs two holders of one of two boxes";
  std::vector<int> half(4, rank);
  State state;
  state.track("w", view(half), {.placement = Placement::sharded({8}, {4L * (rank % 2)})});
  const Warnings quiet;
  EXPECT_THAT(save(world, path, state, {.io = io}).differing, ElementsAre("w"));
  std::ranges::fill(half, -1);
  EXPECT_TRUE(load(world, path, state, {.io = io}).exact());
  EXPECT_THAT(half, Each(rank));

  std::vector<int> whole(8);
  EXPECT_THAT(load(world, path, State().track("w", view(whole)), {.io = io}).remapped,
              ElementsAre("w"));
  EXPECT_THAT(whole, ElementsAre(0, 0, 0, 0, 1, 1, 1, 1));
}

TEST_P(Matching, AfterAResizeRanksGetTheirOwnAndNewOnesKeepWhatTheyHave) {
  if (size == 1) GTEST_SKIP() << "needs two world sizes";
  State state;
  state.track("count", count, per_rank).track("moments", view(moments), per_rank);
  count = 10 + rank;
  moments[0] = static_cast<float>(20 + rank);
  on_ranks(size - 1, [&](const Communicator& comm) { save(comm, path, state, {.io = io}); });
  count = -1;
  moments[0] = -1;

  const LoadReport report = load(world, path, state, {.io = io, .world = Match::lenient});
  EXPECT_EQ(count, is_last ? -1 : 10 + rank);
  EXPECT_EQ(moments[0], is_last ? -1 : 20 + rank);
  EXPECT_THAT(report.remapped, AllOf(Contains("count"), Contains("moments")));
  EXPECT_THAT(report.missing, IsEmpty());
  EXPECT_EQ(report.saved_world_size, size - 1);
}

TEST_P(Matching, ARemapFunctionSeesEveryRanksPart) {
  if (size == 1) GTEST_SKIP() << "needs two world sizes";
  count = rank + 1;
  moments[0] = static_cast<float>(rank);
  Declares own([&](const Entry& entry) {
    entry["count"].track(count);
    entry["moments"].track(view(moments));
  });
  TrackOptions options = per_rank;
  options.remap = [](const Remap& remap) -> RankEntry {
    if (remap.key == "moments") return remap.saved.back();
    std::int64_t total = 0;
    for (const RankEntry& saved : remap.saved) total += std::get<Value>(saved).integer();
    return Value((100 * total) + (10L * remap.world_size) + remap.rank);
  };
  State state;
  state.track("own", own, options);
  save(world, path, state, {.io = io});
  on_ranks(size - 1, [&](const Communicator& comm) {
    load(comm, path, state, {.io = io, .world = Match::lenient});
    EXPECT_EQ(count, (100 * size * (size + 1) / 2) + (10 * (size - 1)) + rank);
    EXPECT_EQ(moments[0], size - 1);
  });
}

TEST_P(Matching, APerRankEntryThatThisRankNeverSavedIsMissing) {
  if (size == 1) GTEST_SKIP() << "needs a rank without it";
  State state;
  if (rank == 0) state.track("count", count, per_rank);
  save(world, path, state, {.io = io});
  if (is_last) state.track("count", count, per_rank);
  EXPECT_THAT(agreed_error<IncompatibleError>([&] { load(world, path, state, {.io = io}); }),
              HasSubstr("Missing from the file: count"));
}

}  // namespace
}  // namespace relight::testing
