#include <set>

#include "support/helpers.hpp"

namespace relight::testing {
namespace {

template <class Engine>
class Engines : public SoloTest {};
using AllEngines = ::testing::Types<std::mt19937, std::mt19937_64, std::minstd_rand, std::ranlux24,
                                    std::ranlux48_base, std::knuth_b>;
TYPED_TEST_SUITE(Engines, AllEngines);

TYPED_TEST(Engines, ResumeFromAnyPlaceInTheirBlock) {
  for (const unsigned drawn : {0U, 1U, 311U, 312U, 623U, 624U, 625U, 5000U}) {
    TypeParam saved(42);
    saved.discard(drawn);
    save(this->solo, this->path, State().track("engine", saved));
    TypeParam loaded;
    load(this->solo, this->path, State().track("engine", loaded));
    EXPECT_TRUE(loaded == saved) << drawn;
    for (int i = 0; i < 2000; ++i) ASSERT_EQ(loaded(), saved()) << drawn;
  }
}

struct GroupedDigits : std::numpunct<char> {
  [[nodiscard]] char do_decimal_point() const override { return ','; }
  [[nodiscard]] char do_thousands_sep() const override { return '.'; }
  [[nodiscard]] std::string do_grouping() const override { return "\3"; }
};

TEST_F(SoloTest, DistributionsKeepTheirHiddenStateInAnyLocale) {
  std::mt19937 engine;
  std::normal_distribution<float> normal(1234.5F, 2);
  std::gamma_distribution<double> gamma(2.5);
  State state = State().track("engine", engine).track("normal", normal).track("gamma", gamma);
  const auto draw = [&] { return std::vector<double>{normal(engine), gamma(engine)}; };
  draw();
  const std::locale before = std::locale::global(std::locale(std::locale(), new GroupedDigits));
  save(solo, path, state);
  std::locale::global(before);
  const std::vector<double> expected = draw();
  load(solo, path, state);
  EXPECT_EQ(draw(), expected);
}

TEST_F(SoloTest, AnotherKindOfEngineIsRefused) {
  std::mt19937 twister;
  std::minstd_rand linear;
  save(solo, path, State().track("twister", twister).track("linear", linear));
  std::mt19937_64 wide;
  std::minstd_rand0 other;
  EXPECT_THAT(message_of<IncompatibleError>([&] {
                load(solo, path, State().track("twister", wide).track("linear", linear));
              }),
              HasSubstr("another kind of Mersenne Twister"));
  EXPECT_THAT(message_of<IncompatibleError>([&] {
                load(solo, path, State().track("twister", twister).track("linear", other));
              }),
              HasSubstr("another type"));
}

TEST(Twisters, TheStandardsTextFormGivesTheSameState) {
  // libc++ writes the words of a used-up block and no position.
  std::mt19937 engine(7);
  engine.discard(624);
  std::string text = detail::to_classic_text(engine);
  text.erase(text.rfind(' '));
  const Value state = detail::twister_state(detail::twister_shape<std::mt19937>, text);
  EXPECT_EQ(detail::with_std_state(std::mt19937(), state)(), engine());
}

TEST(Seeds, WorkersDifferBySeedEpochRankAndWorker) {
  std::set<std::uint64_t> seeds;
  for (std::uint64_t i = 0; i < 160'000; ++i) {
    seeds.insert(worker_seed(i % 20, static_cast<std::int64_t>(i / 20 % 20),
                             static_cast<int>(i / 400 % 20), static_cast<int>(i / 8000)));
  }
  EXPECT_EQ(seeds.size(), 160'000);
}

TEST(PythonRandoms, RefuseEmptyRanges) {
  PythonRandom random;
  EXPECT_THROW(random.randrange(0), UsageError);
  EXPECT_THROW(random.randrange(1, 5, -1), UsageError);
  EXPECT_THROW(random.randrange(1, 5, 0), UsageError);
  EXPECT_THROW(random.getrandbits(65), UsageError);
}

TEST_F(SoloTest, TheStreamingOrderIsAnotherShuffleEachEpoch) {
  for (const std::size_t size : {1U, 2U, 255U, 256U, 257U, 10'007U}) {
    Sampler sampler(solo, {.size = size, .global_batch = size, .order = Order::streaming});
    const std::vector<std::size_t> first = sampler.next();
    const std::set<std::size_t> distinct(first.begin(), first.end());
    EXPECT_EQ(distinct.size(), size);
    EXPECT_EQ(*distinct.rbegin(), size - 1);
    if (size < 10) continue;
    EXPECT_NE(sampler.next(), first);
    double ascents = 0;
    for (std::size_t i = 1; i < size; ++i) ascents += first[i] > first[i - 1] ? 1 : 0;
    EXPECT_NEAR(ascents / static_cast<double>(size), 0.5, 0.1);
  }
}

TEST_F(SoloTest, TheStreamingOrderTakesATrillionSamples) {
  constexpr std::size_t size = 1'000'000'000'000;
  const std::vector<std::size_t> batch =
      Sampler(solo, {.size = size, .global_batch = 1000, .order = Order::streaming}).next();
  EXPECT_EQ(std::set(batch.begin(), batch.end()).size(), 1000);
  EXPECT_THAT(std::ranges::max(batch), AllOf(::testing::Gt(size / 100 * 99), ::testing::Lt(size)));
  EXPECT_THAT(message_of<UsageError>([&] { Sampler(solo, {.size = size}); }),
              HasSubstr("Order::streaming"));
  EXPECT_THROW(Sampler(solo, {.size = 0}), UsageError);
}

}  // namespace
}  // namespace relight::testing
