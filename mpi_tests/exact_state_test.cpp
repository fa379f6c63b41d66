// Random streams and the place in the data, across restarts and resizes.
#include <numeric>
#include <set>

#include "fixtures.hpp"

namespace relight::testing {
namespace {

class Streams : public MpiTest {
 protected:
  Streams() {
    state.track("engine", engine).track("normal", normal).track("legacy", legacy).track("pcg", pcg);
  }

  void seed(std::uint32_t number) {
    seed_all(world, number);
    number += static_cast<std::uint32_t>(rank);
    engine.seed(number);
    normal.reset();
    legacy.seed(number);
    pcg.reseed(number);
  }

  /// Leaves a cached gaussian behind in all that have one.
  std::vector<double> draw() {
    return {python_random().gauss(), static_cast<double>(std_engine()()), normal(engine),
            legacy.normal(), pcg.random()};
  }

  [[nodiscard]] std::size_t distinct_over_ranks(double number) const {
    const std::vector<std::uint64_t> all = all_gather(std::bit_cast<std::uint64_t>(number));
    return std::set(all.begin(), all.end()).size();
  }

  std::mt19937 engine;
  std::normal_distribution<double> normal;
  NumpyRandomState legacy;
  NumpyPcg64 pcg;
  State state;
};

TEST_F(Streams, EachRankContinuesItsOwnStream) {
  seed(5);
  draw();
  save(world, path, state);
  const std::array expected = {draw(), draw()};
  for (const double number : expected[0]) EXPECT_EQ(distinct_over_ranks(number), size);

  seed(99);
  EXPECT_TRUE(load(world, path, state).exact());
  EXPECT_EQ(draw(), expected[0]);
  EXPECT_EQ(draw(), expected[1]);
}

TEST_F(Streams, MoreRanksAreRefusedOrGetDistinctRepeatableStreams) {
  if (size == 1) GTEST_SKIP() << "needs two world sizes";
  const int savers = size / 2;
  seed(5);
  draw();
  on_ranks(savers, [&](const Communicator& comm) { save(comm, path, state); });
  const std::vector<double> continued = draw();

  EXPECT_THAT(
      agreed_error<IncompatibleError>([&] { load(world, path, state); }),
      AllOf(HasSubstr("saved by " + std::to_string(savers) + (savers == 1 ? " rank," : " ranks,")),
            HasSubstr("this job has " + std::to_string(size)), HasSubstr("world = lenient")));

  const LoadReport report = load(world, path, state, {.world = Match::lenient});
  EXPECT_THAT(report.remapped, AllOf(Contains("engine"), Contains("relight/python_random")));
  EXPECT_THAT(report.inexact_because, ElementsAre(HasSubstr("world size")));
  const std::vector<double> first = draw();
  for (const double number : first) EXPECT_EQ(distinct_over_ranks(number), size);
  EXPECT_EQ(first == continued, rank < savers);

  seed(99);
  draw();
  load(world, path, state, {.world = Match::lenient});
  EXPECT_EQ(draw(), first);

  load(world, path, state, {.world = Match::lenient, .new_ranks = NewRanks::copy_rank_0});
  for (const double number : draw()) EXPECT_EQ(distinct_over_ranks(number), savers);
}

TEST_F(Streams, ValidationInAScopeMovesNothing) {
  seed(5);
  draw();
  const std::vector<double> expected = draw();
  std::vector<std::vector<double>> validation;
  for (const std::uint32_t training_seed : {6U, 5U}) {
    seed(training_seed);
    draw();
    const RandomScope scope(state, 1234);
    validation.push_back(draw());
    EXPECT_THAT(agreed_error<UsageError>([&] { save(world, path, state); }),
                HasSubstr("RandomScope"));
  }
  EXPECT_EQ(validation[0], validation[1]);
  EXPECT_EQ(draw(), expected);
}

using Batches = std::vector<std::vector<std::size_t>>;

Batches take(Sampler& sampler, std::size_t count) {
  Batches batches(count);
  for (auto& batch : batches) batch = sampler.next();
  return batches;
}

TEST_F(MpiTest, EachResumeGoesOnFromItsOwnPlaceInItsEpoch) {
  for (const Order order : {Order::torch, Order::streaming}) {
    const SamplerOptions options{.size = 101, .global_batch = 12, .seed = 3, .order = order};
    Sampler uninterrupted(world, options);
    for (const std::size_t steps : {13U, 3U, 2U, 20U}) {
      Sampler sampler(world, options);
      State state = State().track("sampler", sampler);
      if (steps != 13) load(world, path, state);
      const Value python_before = python_random().state();
      const std::mt19937_64 engine_before = std_engine();
      EXPECT_EQ(take(sampler, steps), take(uninterrupted, steps));
      EXPECT_EQ(sampler.position(), uninterrupted.position());
      EXPECT_EQ(python_random().state(), python_before);
      EXPECT_TRUE(std_engine() == engine_before);
      save(world, path, state);
    }
  }
}

TEST_F(MpiTest, EachSampleComesOnceAcrossAResizeAndANewBatchSize) {
  for (const Order order : {Order::torch, Order::streaming}) {
    std::vector<int> seen(1003);
    SamplerOptions options{
        .size = 1003, .global_batch = 32, .seed = 8, .order = order, .tail = Tail::uneven};
    Sampler before(world, options);
    for (const auto& batch : take(before, 11)) {
      for (const std::size_t index : batch) ++seen[index];
    }
    save(world, path, State().track("sampler", before));

    on_ranks(std::max(size - 1, 1), [&](const Communicator& comm) {
      options.global_batch = 25;
      options.seed = 0;
      Sampler after(comm, options);
      EXPECT_THAT(load(comm, path, State().track("sampler", after), {.world = Match::lenient})
                      .inexact_because,
                  Contains("sampler: the global batch has changed"));
      while (after.position().epoch == 0) {
        for (const std::size_t index : after.next()) ++seen[index];
      }
      EXPECT_EQ(after.position().samples_seen, 1003);
    });
    MPI_Allreduce(MPI_IN_PLACE, seen.data(), 1003, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EXPECT_THAT(seen, ::testing::Each(1));
  }
}

TEST_F(MpiTest, AnotherDataSetSizeOrOrderIsRefused) {
  Sampler saved(world, {.size = 100, .global_batch = 8});
  save(world, path, State().track("sampler", saved));
  Sampler grown(world, {.size = 101, .global_batch = 8});
  EXPECT_THAT(
      agreed_error<IncompatibleError>([&] { load(world, path, State().track("sampler", grown)); }),
      HasSubstr("had 100 samples and now has 101"));
  Sampler reordered(world, {.size = 100, .global_batch = 8, .order = Order::streaming});
  EXPECT_THAT(agreed_error<IncompatibleError>(
                  [&] { load(world, path, State().track("sampler", reordered)); }),
              HasSubstr("the order was 'torch'"));
}

}  // namespace
}  // namespace relight::testing
