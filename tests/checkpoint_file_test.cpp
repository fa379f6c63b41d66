#include <numeric>

#include "support/job.hpp"

namespace relight::testing {
namespace {

class OpenFiles : public RunTest {
 protected:
  void SetUp() override {
    std::iota(numbers.begin(), numbers.end(), 0);
    State state;
    state.track("grid", view(numbers, {3, 4})).track("epoch", epoch);
    state.track("own", view(numbers), {.placement = Placement::per_rank()});
    save(solo, path, state, {.step = 9});
  }

  std::vector<std::int32_t> numbers = std::vector<std::int32_t>(12);
  std::int64_t epoch = 5;
};

TEST_F(OpenFiles, GiveTheirEntriesAfterTheyAreDeleted) {
  const CheckpointFile file(path);
  std::filesystem::remove(path);
  EXPECT_EQ(file.step(), 9);
  EXPECT_THAT(file.names(), ElementsAre("epoch", "grid", "own"));
  EXPECT_EQ(file.value("epoch"), Value(5));
  EXPECT_EQ(file.config(), Value(Value::Map()));
  EXPECT_FALSE(file.describe("epoch"));
  EXPECT_EQ(file.describe("grid").value_or(StoredTensor()).shape, Shape({3, 4}));
  for (const TensorView& whole : {file.tensor("grid"), file.tensor("own", 0)})
    EXPECT_TRUE(std::ranges::equal(std::span(static_cast<std::int32_t*>(whole.data), 12), numbers));

  std::vector<std::int32_t> transposed(4);
  file.read("grid", {transposed.data(), DType::int32, {2, 2}, {1, 2}}, {.offset = {1, 2}});
  EXPECT_THAT(transposed, ElementsAre(6, 10, 7, 11));
}

TEST_F(OpenFiles, NameWhatIsAskedWrongly) {
  const CheckpointFile file(path);
  const auto error_of = [&](const std::string& name, const TensorView& box,
                            const ReadOptions& how = {}) {
    return message_of<UsageError>([&] { file.read(name, box, how); });
  };
  std::vector<float> floats(12);
  EXPECT_THAT(error_of("grit", view(numbers)), HasSubstr("has no entry 'grit'"));
  EXPECT_THAT(error_of("epoch", view(numbers)), HasSubstr("is a value"));
  EXPECT_THAT(error_of("own", view(numbers)), HasSubstr("needs a rank"));
  EXPECT_THAT(error_of("own", view(numbers), {.rank = 1}), HasSubstr("from 0 to 0"));
  EXPECT_THAT(error_of("grid", view(floats, {3, 4})), HasSubstr("holds no float32[3, 4]"));
  EXPECT_THAT(error_of("grid", view(numbers)), HasSubstr("holds no int32[12]"));
  for (const Shape& offset : {Shape{0, 1}, Shape{-1, 0}, Shape{0}})
    EXPECT_THAT(error_of("grid", view(numbers, {3, 4}), {.offset = offset}), HasSubstr("holds no"));
}

TEST_F(OpenFiles, FindDamageOutsideASliceUnlessToldNotToLook) {
  damage_tensor(path, "grid");
  const CheckpointFile file(path);
  std::vector<std::int32_t> row(4);
  EXPECT_THROW(file.read("grid", view(row, {1, 4})), DamagedError);
  EXPECT_THROW(file.read("grid", view(numbers, {3, 4}), {.verify_slices = false}), DamagedError);
  file.read("grid", view(row, {1, 4}), {.verify_slices = false});
  EXPECT_THAT(row, ElementsAre(0, 1, 2, 3));
}

TEST_F(OpenFiles, AreFoundByTheNameOfTheirRunAndSoAreLoads) {
  std::filesystem::remove(path);
  options.keep = {.last = 1, .best = 1, .metric = "loss"};
  train_with({0.5, 0.25, 0.75});
  const CheckpointFile best(directory.native() + "@best");
  EXPECT_EQ(best.metrics().at("loss"), 0.25);
  EXPECT_EQ(best.step(), 2);
  EXPECT_EQ(step_of(directory.native() + "@best"), 2);
  EXPECT_EQ(step_of(directory), 3);
}

}  // namespace
}  // namespace relight::testing
