#include <cmath>
#include <numeric>
#include <set>

#include "base/memory.hpp"
#include "fixtures.hpp"

namespace relight::testing {
namespace {

using Floats = std::vector<float>;

std::vector<std::size_t> batch_of(std::size_t count) {
  std::vector<std::size_t> batch(count);
  std::iota(batch.begin(), batch.end(), 0);
  return batch;
}

/// Of very different sizes, so that the order of a sum shows.
Floats numbers_of(int stream, std::size_t count) {
  NumpyPcg64 random(static_cast<std::uint64_t>(stream));
  Floats numbers(count);
  for (float& number : numbers)
    number = static_cast<float>(random.uniform(-1, 1) * std::exp(random.uniform(0, 12)));
  return numbers;
}

/// The documented tree, written down plainly.
Floats tree_sum(int first, int count, std::size_t length) {
  if (count == 1) return numbers_of(first, length);
  const auto on_left = static_cast<int>(std::bit_ceil(static_cast<unsigned>(count)) / 2);
  Floats left = tree_sum(first, on_left, length);
  std::ranges::transform(left, tree_sum(first + on_left, count - on_left, length), left.begin(),
                         std::plus());
  return left;
}

TEST_F(MpiTest, StreamsFreeTheirCommunicator) {
  // MPI gives a new communicator the lowest number that is free.
  const auto next_number = [] {
    MPI_Comm probe = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &probe);
    const MPI_Fint number = MPI_Comm_c2f(probe);
    MPI_Comm_free(&probe);
    return number;
  };
  const auto use_streams = [&] { StreamSum<float>(Streams(world, {.count = 3}), 1).total(); };
  use_streams();
  const MPI_Fint before = next_number();
  for (int i = 0; i < 5; ++i) use_streams();
  EXPECT_EQ(next_number(), before);
}

TEST_F(MpiTest, ASumHasTheBitsOfOneFixedTree) {
  for (const int count : {1, 2, 3, 5, 7, 12, 16, 23}) {
    for (const std::size_t length : {0, 1, 1001}) {
      Streams streams(world, {.count = count});
      StreamSum<float> total(streams, length);
      for (int step = 0; step < 2; ++step) {
        streams.for_each(State(), step, batch_of(count), [&](const Stream& stream) {
          total.add(stream.number, numbers_of(stream.number, length));
        });
        EXPECT_TRUE(std::ranges::equal(total.total(), tree_sum(0, count, length)))
            << count << " streams";
      }
    }
  }
}

TEST_F(MpiTest, APlainAllReduceDoesDependOnTheRanks) {
  if (size == 1) GTEST_SKIP() << "needs two world sizes";
  const auto plain_sum = [](MPI_Comm comm) {
    const Share own(12, comm);
    Floats sums(1001);
    for (auto stream = own.begin; stream < own.begin + own.count; ++stream) {
      std::ranges::transform(sums, numbers_of(static_cast<int>(stream), 1001), sums.begin(),
                             std::plus());
    }
    MPI_Allreduce(MPI_IN_PLACE, sums.data(), 1001, MPI_FLOAT, MPI_SUM, comm);
    return sums;
  };
  EXPECT_NE(plain_sum(MPI_COMM_WORLD), plain_sum(MPI_COMM_SELF));
}

TEST_F(MpiTest, NanAndInfinitiesPassThroughAndAbsentStreamsAreZeros) {
  Streams streams(world, {.count = 9});
  StreamSum<double> total(streams, 4);
  streams.for_each(State(), 0, batch_of(3), [&](const Stream& stream) {
    const double sign = stream.indices == batch_of(1) ? -1 : 1;
    total.add(stream.number, std::vector<double>{1, sign < 0 ? NAN : 0.0, sign < 0 ? INFINITY : 0.0,
                                                 sign * INFINITY});
  });
  const std::span<const double> sums = total.total();
  EXPECT_THAT(std::vector(sums.begin(), sums.end()),
              ElementsAre(3, ::testing::IsNan(), INFINITY, ::testing::IsNan()));
}

TEST_F(MpiTest, ASumsMemoryIsLogarithmicInTheStreams) {
  const Floats numbers(1 << 20, 1);
  Streams streams(world, {.count = 64 * size});
  const auto resident = [] { return detail::number_in_table("/proc/self/status", "VmRSS:") << 10; };
  const std::uint64_t before = resident();
  StreamSum<float> total(streams, numbers.size());
  streams.for_each(State(), 0, batch_of(64 * size),
                   [&](const Stream& stream) { total.add(stream.number, numbers); });
  EXPECT_EQ(total.total().back(), 64 * size);
  EXPECT_LT(resident(), before + (12 * sizeof(float) * numbers.size()));
}

TEST_F(MpiTest, EachStreamHasItsSliceAndItsOwnNumbersAndLeavesNoTrace) {
  NumpyPcg64 own(static_cast<std::uint64_t>(rank));
  const State state = State().track("own", own);
  Streams streams(world, {.count = 5, .seed = 3});
  const auto resting = std::pair(own.state(), python_random().state());
  const auto draw = [&] { return std::pair(own.random(), python_random().random()); };
  std::map<int, std::pair<double, double>> draws;
  std::uint64_t samples = 0;
  streams.for_each(state, 8, batch_of(13), [&](const Stream& stream) {
    draws[stream.number] = draw();
    for (const std::size_t index : stream.indices) samples += std::uint64_t{1} << (4 * index);
  });
  EXPECT_EQ(sum(samples), 0x1111111111111);
  EXPECT_EQ(sum(draws.size()), 5);

  const Streams alone(Communicator::solo(), {.count = 5, .seed = 3});
  std::set<std::pair<double, double>> distinct;
  for (int stream = 0; stream < 5; ++stream) {
    for (const int step : {8, 9}) {
      const RandomScope scope = alone.enter(state, step, stream);
      const auto drawn = *distinct.insert(draw()).first;
      EXPECT_TRUE(step != 8 || !draws.contains(stream) || draws[stream] == drawn);
    }
  }
  EXPECT_EQ(distinct.size(), 10);
  EXPECT_EQ(std::pair(own.state(), python_random().state()), resting);
}

TEST_F(MpiTest, MistakesWithStreamsAreErrorsOnEveryRank) {
  agreed_error<UsageError>([&] { Streams(world, {.count = is_last ? 0 : 4}); });
  Streams streams(world, {.count = 4});
  StreamSum<float> total(streams, 2);
  EXPECT_THAT(agreed_error<UsageError>([&] {
                streams.for_each(State(), 0, batch_of(4), [&](const Stream& stream) {
                  total.add(stream.number, Floats(stream.number == 3 ? 1 : 2));
                });
              }),
              HasSubstr("gave 1 numbers to a sum of 2"));
  Sampler padding(world, {.size = 10, .global_batch = 4});
  EXPECT_THAT(message_of<UsageError>([&] { padding.next_global(); }), HasSubstr("Tail::uneven"));
}

TEST_F(MpiTest, TheVerdictNamesWhatTiesARunToItsRanks) {
  if (size == 1) GTEST_SKIP() << "needs two world sizes";
  const Warnings quiet;
  const auto verdict = [&](int outside_draw_step, bool has_own) {
    int own = 0;
    const auto state_of = [&](Streams& streams) {
      State state = State().track("streams", streams);
      return has_own ? state.track("own", own, {.placement = Placement::per_rank()}) : state;
    };
    Streams streams(world, {.count = 4, .seed = 1});
    for (int step = 0; step < 2; ++step) {
      streams.for_each(state_of(streams), step, batch_of(4),
                       [](const Stream&) { python_random().random(); });
      if (step == outside_draw_step && is_last) python_random().random();
    }
    save(world, path, state_of(streams));
    Streams alone(Communicator::solo(), {.count = 4, .seed = 2});
    State state = state_of(alone);
    const Names reasons =
        load(Communicator::solo(), path, state, {.world = Match::lenient}).inexact_because;
    EXPECT_EQ(alone.options().seed, 1);
    return reasons;
  };
  EXPECT_THAT(verdict(-1, false), IsEmpty());
  EXPECT_THAT(verdict(-1, true), ElementsAre(HasSubstr("not to streams: own")));
  EXPECT_THAT(verdict(0, false), ElementsAre(HasSubstr("the world size was")));
  EXPECT_THAT(verdict(1, false), ElementsAre(HasSubstr("did not all have the same conditions")));
}

TEST_F(MpiTest, ASamplesNumbersDependOnSeedEpochAndIndexAlone) {
  std::set<double> draws;
  for (int i = 0; i < 27; ++i) draws.insert(sample_random(i % 3, i / 3 % 3, i / 9).random());
  EXPECT_EQ(draws.size(), 27);
  const auto own = std::bit_cast<std::uint64_t>(sample_random(1, 2, 3).random());
  EXPECT_THAT(all_gather(own), ::testing::Each(own));
}

}  // namespace
}  // namespace relight::testing
