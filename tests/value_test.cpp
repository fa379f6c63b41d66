#include "state/json.hpp"
#include "support/helpers.hpp"

namespace relight::testing {
namespace {

using detail::from_json;
using detail::to_json;

TEST(Values, ThePlaceOfALargeOneMustLieInItsBulk) {
  const std::string bulk(16, '\1');
  EXPECT_EQ(from_json(R"({"$bulk": ["bytes", 14, 2]})", bulk), Value(Value::Bytes{1, 1}));
  EXPECT_EQ(from_json(R"({"$$bulk": 1})", bulk), Value(Value::Map{{"$bulk", 1}}));
  for (const char* text :
       {R"({"$bulk": ["bytes", 15, 2]})", R"({"$bulk": ["bytes", -1, 2]})",
        R"({"$bulk": ["bytes", 0, -1]})", R"({"$bulk": ["int64", 0, 9]})",
        R"({"$bulk": ["int8", 0, 8]})", R"({"$bulk": ["bytes", 0]})", R"({"$bulk": 1})",
        R"([{"$bulk": ["bytes", 0, 16]}, {"$bulk": ["bytes", 0, 16]}])"})
    EXPECT_THROW(from_json(text, bulk), DamagedError) << text;
}

TEST(Values, ComeBackFromJsonWithTheirTypes) {
  using Limits = std::numeric_limits<double>;
  const Value all = Value::List{Value(),
                                true,
                                0,
                                1.0,
                                -0.0,
                                0.1,
                                Limits::denorm_min(),
                                Limits::max(),
                                Limits::quiet_NaN(),
                                Limits::infinity(),
                                -Limits::infinity(),
                                INT64_MIN,
                                INT64_MAX,
                                UINT64_MAX,
                                "",
                                "é\n\"",
                                std::string("nul\0\xff", 5),
                                Value::Bytes{},
                                Value::Bytes{0, 255},
                                Value::List{},
                                Value::Map{},
                                Value::Map{{"$bytes", "00"}},
                                Value::Map{{"$x41", 1}, {"\xc3", 2}, {"", 3}, {"$$", 4}}};
  EXPECT_EQ(from_json(to_json(all)), all);
  EXPECT_NE(Value(1), Value(1.0));
  EXPECT_NE(Value(0.0), Value(-0.0));
}

TEST(Values, AnyDoubleKeepsItsBits) {
  std::mt19937_64 engine(1);
  for (int i = 0; i < 20'000; ++i) {
    const Value number = std::bit_cast<double>(engine());
    ASSERT_EQ(from_json(to_json(number)), number);
  }
}

TEST(Values, ConvertOnlyWithoutLoss) {
  EXPECT_EQ(Value(3).as<double>(), 3);
  EXPECT_EQ(Value(0.1F).as<float>(), 0.1F);
  EXPECT_EQ(Value(UINT64_MAX).as<std::uint64_t>(), UINT64_MAX);
  const std::map<std::string, std::vector<std::optional<Order>>> nested = {
      {"a", {Order::streaming, {}}}};
  EXPECT_EQ(Value::of(nested).as<std::remove_const_t<decltype(nested)>>(), nested);

  const auto refuses = [](const Value& value, auto target) {
    EXPECT_THROW(static_cast<void>(value.as<decltype(target)>()), IncompatibleError)
        << to_json(value);
  };
  refuses(0.9, 0);
  refuses(0.1, 0.0F);
  refuses(1e300, 0.0F);
  refuses(300, std::uint8_t{});
  refuses(-1, std::uint64_t{});
  refuses("12", std::uint64_t{});
  refuses(UINT64_MAX, std::int64_t{});
  refuses((1L << 53) + 1, 0.0);
  refuses(1, false);
}

TEST(Values, MalformedJsonIsDamage) {
  for (const std::string& text :
       Names{"", "{", "[1] x", R"({"$bytes":"0"})", R"({"$float":"big"})", R"({"$what":1})",
             std::string(100'000, '[') + std::string(100'000, ']')}) {
    EXPECT_THROW(from_json(text), DamagedError) << text.substr(0, 20);
  }
}

TEST(TrainStates, RollOverAtTheEndOfAnEpochAndCountSamples) {
  TrainState state;
  for (const std::int64_t samples : {32, 32, 7, 24, 24}) {
    state.advance({.samples = samples, .iterations_per_epoch = 3, .iterations_per_step = 2});
  }
  EXPECT_EQ(state, (TrainState{.epoch = 1,
                               .next_iteration = 2,
                               .global_step = 2,
                               .samples_seen = 119,
                               .accumulation_step = 1}));
}

TEST(TrainStates, ReadOlderRecordsAndRefuseNewerOnes) {
  EXPECT_EQ(TrainState::from_value(Value::Map{{"iter", 7}}).next_iteration, 7);
  EXPECT_EQ(TrainState::from_value(Value::Map{{"iteration", 8}, {"epoch", 2}, {"phase", "warm"}}),
            (TrainState{.epoch = 2, .next_iteration = 8, .extras = {{"phase", "warm"}}}));
  EXPECT_EQ(TrainState::from_value(Value::Map{{"next_iteration", 9}, {"iter", 7}}).next_iteration,
            9);
  EXPECT_THAT(message_of<IncompatibleError>(
                  [] { TrainState::from_value(Value::Map{{"schema_version", 2}}); }),
              HasSubstr("schema version 2"));
  EXPECT_THAT(
      message_of<IncompatibleError>([] { TrainState::from_value(Value::Map{{"epoch", 1.5}}); }),
      HasSubstr("epoch: expected an integer"));
}

TEST_F(SoloTest, ATrainStateComesBackWhole) {
  TrainState saved{1, 2, 3, 4, 5, 6, 7, 0.25, {{"ema", 0.9}}};
  save(solo, path, State().track("progress", saved));
  TrainState loaded{.extras = {{"ema", 0}}};
  load(solo, path, State().track("progress", loaded));
  EXPECT_EQ(loaded, saved);
}

}  // namespace
}  // namespace relight::testing
