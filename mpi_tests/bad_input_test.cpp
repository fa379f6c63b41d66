#include "fixtures.hpp"

namespace relight::testing {
namespace {

/// Whatever is refused, the earlier file stays as it was, and the job can save again.
class BadInput : public MpiTest {
 protected:
  BadInput() {
    save(world, path, good);
    earlier_ = read_file(path);
  }

  void TearDown() override {
    EXPECT_TRUE(read_file(path) == earlier_);
    on_root([&] { EXPECT_THAT(files_in(directory), ElementsAre("state.h5")); });
    EXPECT_NO_THROW(save(world, path, good));
  }

  template <class Expected = UsageError>
  std::string refusal(const State& state, const SaveOptions& options = {}) {
    return agreed_error<Expected>([&] { save(world, path, state, options); });
  }

  /// Only the last rank declares it.
  template <class Expected = UsageError>
  std::string refusal_of(const std::function<void(const Entry&)>& declare) {
    Declares object([&](const Entry& entry) {
      if (is_last) declare(entry);
    });
    return refusal<Expected>(State().track("bad", object));
  }

  std::vector<float> data = std::vector<float>(12);
  State good = State().track("w", view(data));

 private:
  std::string earlier_;
};

TEST_F(BadInput, ShardsWithGapsOverlapsOrOutOfBounds) {
  const auto shards_at = [&](const Shape& shape, const std::vector<Shape>& offsets) {
    ShardedTensor tensor{DType::float32, shape};
    for (const Shape& offset : offsets) tensor.shards.push_back({offset, view(data, {3, 4})});
    return refusal_of([&](const Entry& entry) { entry["w"].track(tensor); });
  };
  EXPECT_THAT(shards_at({7, 4}, {{0, 0}, {4, 0}}), HasSubstr("bad/w: the shards leave a gap"));
  EXPECT_THAT(shards_at({6, 4}, {}), HasSubstr("0 of the 24 elements"));
  EXPECT_THAT(shards_at({6, 4}, {{0, 0}, {2, 0}}), HasSubstr("[0:3, 0:4] and [2:5, 0:4] overlap"));
  EXPECT_THAT(shards_at({6, 4}, {{4, 0}}), HasSubstr("at [4, 0] lies outside [6, 4]"));
  EXPECT_THAT(shards_at({6, 4}, {{-1, 0}}), HasSubstr("lies outside"));
  EXPECT_THAT(shards_at({24}, {{0}}), HasSubstr("lies outside"));
}

TEST_F(BadInput, MalformedTensors) {
  const auto refusal_of_view = [&](const TensorView& tensor) {
    return refusal_of([&](const Entry& entry) { entry["w"].track(tensor); });
  };
  EXPECT_THAT(refusal_of_view({nullptr, DType::int8, {1}}),
              HasSubstr("bad/w: the tensor's data pointer is null"));
  EXPECT_THAT(refusal_of_view({data.data(), DType::int8, {-1}}), HasSubstr("negative extent"));
  EXPECT_THAT(refusal_of_view({data.data(), DType::int8, {1L << 40, 1L << 40}}),
              HasSubstr("too large"));
  EXPECT_THAT(refusal_of_view({data.data(), DType::int8, Shape(33, 1)}),
              HasSubstr("at most 32 dimensions"));
  EXPECT_THAT(refusal_of_view({data.data(), DType::int8, {2, 2}, {1}}), HasSubstr("strides"));
  EXPECT_THAT(refusal_of([&](const Entry& entry) { entry.track(view(data, {5})); }),
              HasSubstr("12 elements"));
  EXPECT_THAT(refusal_of([&](const Entry& entry) {
                entry.with(Placement::flat({4, 4}, 5)).track(view(data));
              }),
              HasSubstr("no flat slice of [4, 4]"));
}

TEST_F(BadInput, NamesAndValues) {
  int number = 0;
  EXPECT_THAT(refusal_of([&](const Entry& entry) {
                entry["a.b"].track(number);
                entry["a"]["b"].track(view(data));
              }),
              HasSubstr("bad/a.b: two entries have this name"));
  EXPECT_THAT(refusal_of([&](const Entry& entry) {
                entry.track(view(data));
                entry["below"].track(view(data));
              }),
              HasSubstr("bad/below cannot lie below it"));
  EXPECT_THAT(refusal_of([&](const Entry& entry) { entry[std::string(5000, 'k')].track(number); }),
              HasSubstr("longer than 4096"));
  Value deep;
  for (int i = 0; i < 200; ++i) deep = Value::List{deep};
  EXPECT_THAT(refusal_of([&](const Entry& entry) { entry.track(deep); }),
              HasSubstr("nested deeper"));
  EXPECT_THAT(message_of<UsageError>([&] { good.track("w", number); }),
              HasSubstr("tracked already"));
  EXPECT_THAT(message_of<UsageError>([&] { good.track("relight", number); }),
              HasSubstr("reserved"));
}

TEST_F(BadInput, RanksThatContradictEachOther) {
  if (size == 1) GTEST_SKIP() << "needs two ranks";
  EXPECT_THAT(refusal(State().track("w", view(data, is_last ? Shape{3, 4} : Shape{12}))),
              HasSubstr("w is float32[12] on rank 0 but float32[3, 4] on rank " +
                        std::to_string(size - 1)));
  const Placement placement = is_last ? Placement::per_rank() : Placement::replicated();
  EXPECT_THAT(refusal(State().track("w", view(data), {.placement = placement})),
              HasSubstr("a per-rank entry"));
  EXPECT_THAT(refusal(good, {.step = rank}), HasSubstr("the same path, step and options"));
  EXPECT_THAT(refusal(good, {.io = is_last ? Io::gather : Io::direct}), HasSubstr("the same"));
  EXPECT_THAT(
      agreed_error<UsageError>([&] { load(world, directory / std::to_string(rank), good); }),
      HasSubstr("the same path"));
}

TEST_F(BadInput, AThrowingStatefulNamesTheRankTheEntryAndTheCause) {
  Declares inner([](const Entry&) { throw std::runtime_error("out of tea"); });
  const std::string where = size > 1 ? "rank " + std::to_string(size - 1) + ": " : "";
  EXPECT_EQ(refusal_of<CallbackError>([&](const Entry& entry) { entry["inner"].track(inner); }),
            where + "bad/inner: out of tea");
  EXPECT_THAT(refusal_of<CallbackError>([](const Entry&) { throw 7; }),
              HasSubstr("no std::exception"));

  std::ranges::fill(data, 5);
  if (is_last) good.track("inner", inner);
  EXPECT_EQ(agreed_error<CallbackError>([&] { load(world, path, good); }),
            where + "inner: out of tea");
  EXPECT_THAT(data, ::testing::Each(5));
  good = State();
}

TEST_F(BadInput, Options) {
  EXPECT_THAT(refusal(good, {.tuning = {.alignment_bytes = 5000}}), HasSubstr("power of two"));
  EXPECT_THAT(refusal(good, {.tuning = {.hints = {{"striping_unit", "1M"}}}}),
              HasSubstr("not '1M'"));
  EXPECT_THAT(refusal(good, {.tuning = {.hints = {{"cb_nodes", ""}}}}), HasSubstr("cb_nodes"));
  EXPECT_THAT(message_of<UsageError>([] { parse_io("fast"); }),
              HasSubstr("direct, gather or collective"));
  EXPECT_THAT(message_of<UsageError>([&] { save(MPI_COMM_NULL, path, good); }),
              HasSubstr("MPI_COMM_NULL"));
  EXPECT_THAT(message_of<UsageError>(
                  [&] { save(Communicator::solo(), path, good, {.io = Io::collective}); }),
              HasSubstr("needs an MPI communicator"));
}

TEST_F(BadInput, Paths) {
  EXPECT_THAT(agreed_error<IoError>([&] { save(world, directory / "no" / "such.h5", good); }),
              AllOf(HasSubstr("no/such.h5"), HasSubstr("No such file")));
  EXPECT_THAT(agreed_error<IoError>([&] { save(world, directory, good); }),
              HasSubstr("Is a directory"));
  EXPECT_THAT(agreed_error<UsageError>([&] { save(world, "", good); }),
              HasSubstr("not the name of a file"));
  EXPECT_THAT(agreed_error<IoError>([&] { load(world, directory / "absent.h5", good); }),
              HasSubstr("No such file"));
  EXPECT_THAT(agreed_error<IoError>([&] { load(world, directory, good); }),
              HasSubstr("has no checkpoints"));
}

TEST_F(MpiTest, AnExpandedViewTakesOnlyElementsThatAreEqual) {
  float one = 7;
  State expanded = State().track("w", TensorView{&one, DType::float32, {3}, {0}});
  save(world, path, expanded);
  one = 0;
  load(world, path, expanded);
  EXPECT_EQ(one, 7);

  std::vector<float> unequal = {7, 7, 8};
  save(world, path, State().track("w", view(unequal)));
  EXPECT_THAT(agreed_error<IncompatibleError>([&] { load(world, path, expanded); }),
              HasSubstr("w is an expanded view"));
}

TEST_F(BadInput, AnErrorSaysWhetherEveryRankHasIt) {
  const auto is_shared = [](const std::function<void()>& action) -> std::optional<bool> {
    try {
      action();
    } catch (const Error& error) {
      return error.on_every_rank();
    }
    return std::nullopt;
  };
  EXPECT_EQ(is_shared([&] { load(world, directory / "absent.h5", good); }), true);
  EXPECT_EQ(is_shared([&] { relight::Run(world, directory, {.keep = {.last = -1}}); }), true);
  EXPECT_EQ(is_shared([&] { parse_io("fast"); }), false);
}

}  // namespace
}  // namespace relight::testing
