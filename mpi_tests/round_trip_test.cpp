#include <deque>
#include <numeric>

#include "fixtures.hpp"

namespace relight::testing {
namespace {

using RoundTrip = EveryMode;
RELIGHT_IN_EVERY_MODE(RoundTrip);

TEST_P(RoundTrip, EveryTypeInEveryPlacementReadsInEveryMode) {
  std::deque<Bytes> buffers;
  State state;
  for (int number = 0; number <= static_cast<int>(DType::float8_e5m3fnu); ++number) {
    const auto dtype = static_cast<DType>(number);
    const auto tensor = [&](int seed) {
      Bytes& bytes = buffers.emplace_back(random_bytes(15 * element_bytes(dtype), 7U + seed));
      return TensorView{bytes.data(), dtype, {3, 5}};
    };
    const std::string name(name_of(dtype));
    state.track(name + " replicated", tensor(number));
    state.track(name + " own", tensor(100 + rank), {.placement = Placement::per_rank()});
    state.track(name + " columns", tensor(200 + rank),
                {.placement = Placement::sharded({3, 5L * size}, {0, 5L * rank})});
  }
  const std::deque<Bytes> saved = buffers;
  const SaveReport report = save(world, path, state, {.io = io, .step = 12});
  EXPECT_EQ(report.io, io);
  EXPECT_EQ(report.file_bytes, std::filesystem::file_size(path));
  EXPECT_THAT(report.differing, IsEmpty());

  for (const Io reader : {Io::direct, Io::gather, Io::collective, Io::automatic}) {
    for (Bytes& bytes : buffers) std::ranges::fill(bytes, 0);
    const LoadReport loaded = load(world, path, state, {.io = reader});
    EXPECT_TRUE(buffers == saved) << name_of(reader);
    EXPECT_EQ(loaded.io, reader == Io::automatic ? Io::direct : reader);
    EXPECT_EQ(loaded.step, 12);
    EXPECT_TRUE(loaded.exact());
  }
  EXPECT_THAT(files_in(directory), ElementsAre("state.h5"));
}

TEST_P(RoundTrip, ScalarsEmptyTensorsAndRanksThatHoldNothing) {
  double scalar = 2.5;
  std::vector<int> held(is_last ? 6 : 0, 9);
  ShardedTensor only_on_last{DType::int32, {2, 3}};
  if (is_last) only_on_last.shards.push_back({{0, 0}, view(held, {2, 3})});
  State state;
  state.track("scalar", TensorView{&scalar, DType::float64});
  state.track("empty", TensorView{nullptr, DType::float32, {4, 0}});
  state.track("own empty", TensorView{nullptr, DType::int8, {0}},
              {.placement = Placement::per_rank()});
  state.track("lopsided", only_on_last);
  save(world, path, state, {.io = io});

  scalar = 0;
  std::ranges::fill(held, 0);
  EXPECT_TRUE(load(world, path, state, {.io = io}).exact());
  EXPECT_EQ(scalar, 2.5);
  EXPECT_THAT(held, ::testing::Each(9));
}

TEST_P(RoundTrip, AStateWithNothingTracked) {
  State state;
  save(world, path, state, {.io = io});
  EXPECT_THAT(load(world, path, state, {.io = io}).restored,
              ElementsAre("relight/python_random", "relight/std_engine"));
}

TEST_P(RoundTrip, ViewsAreStoredByValueAndLoadedAroundWhatTheySkip) {
  std::vector<int> source(12);
  std::iota(source.begin(), source.end(), 0);
  State views;
  views.track("transposed", TensorView{source.data(), DType::int32, {4, 3}, {1, 4}});
  views.track("reversed", TensorView{&source[11], DType::int32, {4}, {-3}});
  views.track("expanded", TensorView{&source[5], DType::int32, {2, 2}, {0, 1}});
  save(world, path, views, {.io = io});

  std::vector<int> transposed(12);
  std::vector<int> every_other(8, -1);
  std::vector<int> expanded(4);
  State target;
  target.track("transposed", view(transposed, {4, 3})).track("expanded", view(expanded, {2, 2}));
  target.track("reversed", TensorView{every_other.data(), DType::int32, {4}, {2}});
  load(world, path, target, {.io = io});
  EXPECT_THAT(transposed, ElementsAre(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11));
  EXPECT_THAT(every_other, ElementsAre(11, -1, 8, -1, 5, -1, 2, -1));
  EXPECT_THAT(expanded, ElementsAre(5, 6, 5, 6));
}

TEST_P(RoundTrip, EqualWeightsAreStoredTwiceAndTiedOnesOnce) {
  constexpr std::size_t bytes = 1 << 20;
  Bytes a = random_bytes(bytes, 1);
  Bytes equal_to_a = a;
  Bytes tied = random_bytes(bytes, 2);
  State state;
  state.track("a", view(a))
      .track("b", view(equal_to_a))
      .track("c", view(tied))
      .track("d", view(tied));
  EXPECT_EQ(save(world, path, state, {.io = io}).file_bytes / bytes, 3);

  std::vector<Bytes> apart(4, Bytes(bytes));
  State untied;
  for (std::size_t i = 0; i < 4; ++i) untied.track(std::string(1, "abcd"[i]), view(apart[i]));
  load(world, path, untied, {.io = io});
  EXPECT_TRUE(apart == std::vector({a, a, tied, tied}));

  std::ranges::fill(tied, 0);
  load(world, path, state, {.io = io});
  EXPECT_TRUE(tied == apart[3]);
}

TEST_P(RoundTrip, WeightsTiedOnOneRankOnlyKeepEveryRanksValues) {
  std::vector<int> a = {1};
  std::vector<int> b = {2};
  State state;
  state.track("a", view(a)).track("b", view(is_last ? a : b));
  save(world, path, state, {.io = io});
  a = {0};
  b = {0};
  load(world, path, state, {.io = io});
  EXPECT_EQ(a[0], 1);
  EXPECT_EQ(b[0], is_last ? 0 : 2);
}

TEST_P(RoundTrip, AnyKey) {
  using namespace std::string_literals;
  Names keys = {"a",
                "a/b",
                "a//b",
                "a/./b",
                "t/",
                "t",
                ".",
                "..",
                "",
                "%",
                "%2f",
                "/",
                " ",
                "$bytes",
                "naïve 模型",
                "new\nline",
                "nul\0in"s,
                "\xff\xfe",
                std::string(3000, 'k')};
  std::vector<std::int64_t> numbers(2 * keys.size());
  std::iota(numbers.begin(), numbers.end(), 1);
  const std::vector<std::int64_t> saved = numbers;
  Names found;
  Declares tensors([&](const Entry& entry) {
    found = entry.stored_keys();
    for (std::size_t i = 0; i < keys.size(); ++i) {
      entry[keys[i]].track(TensorView{&numbers[i], DType::int64});
    }
  });
  State state;
  state.track("odd/name", tensors);
  for (std::size_t i = 0; i < keys.size(); ++i) state.track(keys[i], numbers[keys.size() + i]);
  save(world, path, state, {.io = io});

  std::ranges::fill(numbers, 0);
  load(world, path, state, {.io = io});
  EXPECT_EQ(numbers, saved);
  EXPECT_THAT(found, ::testing::UnorderedElementsAreArray(keys));
}

TEST_P(RoundTrip, PerRankEntriesMayBeRaggedOrAbsentAndMayOutgrowTheirRoom) {
  Bytes ragged;
  std::string note;
  Declares own([&](const Entry& entry) {
    if (const auto stored = entry["ragged"].stored())
      ragged.resize(static_cast<std::size_t>(stored->shape[0]));
    entry["ragged"].track(view(ragged));
    if (rank % 2 == 0) entry["note"].track(note);
  });
  std::string shared;
  State state;
  state.track("own", own, {.placement = Placement::per_rank()}).track("shared", shared);
  for (const std::size_t scale : {3U, 5U, 3'000'000U, 1U}) {
    const Bytes saved = ragged = random_bytes(scale * static_cast<std::size_t>(rank + 1), scale);
    const std::string saved_note = note = std::string(scale / 10, 'n') + std::to_string(rank);
    shared.assign(scale / 10, 's');
    const SaveReport report = save(world, path, state, {.io = io});
    EXPECT_LT(report.file_bytes, 200'000 + (16 * scale));
    ragged = {};
    note = shared = "reset";
    load(world, path, state, {.io = io});
    EXPECT_TRUE(ragged == saved);
    EXPECT_TRUE(note == (rank % 2 == 0 ? saved_note : "reset"));
    EXPECT_EQ(shared.size(), scale / 10);
  }
}

TEST_P(RoundTrip, RanksHoldDifferentEntriesAndTheDescriptionChanges) {
  std::vector<int> stage(5, rank);
  std::vector<int> late(3, 7);
  State state;
  state.track("stage " + std::to_string(rank), view(stage));
  save(world, path, state, {.io = io});
  if (is_last) state.track("late", view(late));
  save(world, path, state, {.io = io});

  std::vector<int> next_stage(5, -1);
  std::ranges::fill(late, 0);
  State rotated;
  rotated.track("stage " + std::to_string((rank + 1) % size), view(next_stage));
  if (rank == 0) rotated.track("late", view(late));
  EXPECT_TRUE(load(world, path, rotated, {.io = io}).exact());
  EXPECT_THAT(next_stage, ::testing::Each((rank + 1) % size));
  EXPECT_THAT(late, ::testing::Each(rank == 0 ? 7 : 0));
}

TEST_P(RoundTrip, ManySmallTensorsOfOddSizesAcrossWindows) {
  std::vector<Bytes> buffers;
  buffers.reserve(600);
  State state;
  for (std::int64_t i = 0; i < 600; ++i) {
    const DType dtype = i % 2 == 0 ? DType::uint8 : DType::complex128;
    const std::int64_t count = 1801 + i;
    buffers.push_back(
        random_bytes(static_cast<std::size_t>(count) * element_bytes(dtype), buffers.size()));
    state.track(std::to_string(i), TensorView{buffers.back().data(), dtype, {count}});
  }
  const std::vector<Bytes> saved = buffers;
  save(world, path, state, {.io = io});
  for (Bytes& bytes : buffers) std::ranges::fill(bytes, 0);
  load(world, path, state, {.io = io});
  EXPECT_TRUE(buffers == saved);
}

TEST_P(RoundTrip, AnyCommunicator) {
  MPI_Comm reversed_half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &reversed_half);
  MPI_Comm grid = MPI_COMM_NULL;
  std::array<int, 2> dimensions{};
  const std::array<int, 2> periodic{};
  MPI_Dims_create(size, 2, dimensions.data());
  MPI_Cart_create(MPI_COMM_WORLD, 2, dimensions.data(), periodic.data(), 1, &grid);

  const auto round_trip = [&](const Communicator& comm, const std::string& name) {
    std::vector<int> column(300, rank);
    State state;
    state.track("w", view(column, {300, 1}),
                {.placement = Placement::sharded({300, comm.size()}, {0, comm.rank()})});
    save(comm, directory / name, state, {.io = io});
    std::ranges::fill(column, -1);
    EXPECT_EQ(load(comm, directory / name, state, {.io = io}).saved_world_size, comm.size());
    EXPECT_THAT(column, ::testing::Each(rank)) << name;
  };
  round_trip(reversed_half, "half-" + std::to_string(rank % 2));
  round_trip(grid, "grid");
  round_trip(MPI_COMM_SELF, "self-" + std::to_string(rank));
  MPI_Comm_free(&reversed_half);
  MPI_Comm_free(&grid);
}

TEST_P(RoundTrip, OddPathsHintsAndAlignment) {
  const std::filesystem::path odd = directory / "a b 'c' é:1" / "nfs:x $(y).h5";
  on_root([&] { std::filesystem::create_directory(odd.parent_path()); });
  Bytes bytes = random_bytes(9'000'001, 3);
  State state;
  state.track("w", view(bytes));
  const IoTuning tuning{.alignment_bytes = 1 << 20,
                        .hints = {{"cb_buffer_size", "1048576"}, {"striping_factor", "2"}}};
  save(world, odd, state, {.io = io, .tuning = tuning});
  std::ranges::fill(bytes, 0);
  load(world, odd, state, {.io = io, .tuning = tuning});
  EXPECT_TRUE(bytes == random_bytes(9'000'001, 3));
  EXPECT_THAT(files_in(odd.parent_path()), ElementsAre(odd.filename()));
}

TEST_P(RoundTrip, NoticesNanAndInfinityWhereverTheyAre) {
  std::vector<float> rows(100'000);
  std::vector<double> own(3);
  std::vector<std::uint32_t> integers = {0x7fc00000};
  State state;
  state.track("rows", view(rows),
              {.placement = Placement::sharded({100'000L * size}, {100'000L * rank})});
  state.track("own", view(own), {.placement = Placement::per_rank()})
      .track("integers", view(integers));
  EXPECT_TRUE(save(world, path, state, {.io = io}).finite);
  if (is_last) rows.back() = std::numeric_limits<float>::quiet_NaN();
  EXPECT_FALSE(save(world, path, state, {.io = io}).finite);
  rows.back() = 0;
  if (is_last) own[1] = -std::numeric_limits<double>::infinity();
  EXPECT_FALSE(save(world, path, state, {.io = io}).finite);
}

/// Each rank works in a directory of its own, so a relative path is one that only rank 0 has.
TEST_F(MpiTest, ADirectoryThatOnlyRankZeroSees) {
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::create_directory(directory / std::to_string(rank));
  std::filesystem::current_path(directory / std::to_string(rank));
  int number = rank;
  State state;
  state.track("number", number, {.placement = Placement::per_rank()});
  // Another checkpoint of the same name, as an earlier job may have left on a node.
  if (rank != 0) save(Communicator::solo(), "local.h5", State());

  for (const Io io : {Io::gather, Io::automatic}) {
    const Io used = size == 1 && io == Io::automatic ? Io::direct : Io::gather;
    EXPECT_EQ(save(world, "local.h5", state, {.io = io}).io, used);
    number = -1;
    EXPECT_EQ(load(world, "local.h5", state, {.io = io}).io, used);
    EXPECT_EQ(number, rank);
  }
  if (size > 1) {
    const IoTuning impatient{.visibility_timeout = std::chrono::milliseconds(30)};
    EXPECT_THAT(agreed_error<IoError>(
                    [&] { save(world, "x.h5", state, {.io = Io::direct, .tuning = impatient}); }),
                AllOf(HasSubstr("rank 1"), HasSubstr("io=gather")));
  }
  EXPECT_THAT(files_in("."), ElementsAre("local.h5"));
  std::filesystem::current_path(before);
}

TEST_F(MpiTest, TemporaryPointersAndConstViewsLiveLongEnough) {
  struct Table : Stateful {
    void declare(const Entry& entry) override { entry.track(view(bytes)); }
    ~Table() override { std::ranges::fill(bytes, 0); }
    Bytes bytes = random_bytes(1 << 20, 1);
  };
  Declares wrapper([](const Entry& entry) { entry.track(std::make_shared<Table>()); });
  std::vector<Bytes> parts = {random_bytes(9, 2), random_bytes(9, 3)};
  State state = State().track("table", wrapper);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const TensorView part = view(parts[i]);
    state.track(std::to_string(i), part);
  }
  save(world, path, state);

  Bytes table(1 << 20);
  Bytes first(9);
  load(world, path, State().track("table", view(table)).track("0", view(first)),
       {.only = {"table", "0"}});
  EXPECT_TRUE(table == random_bytes(1 << 20, 1));
  EXPECT_EQ(first, parts[0]);
}

}  // namespace
}  // namespace relight::testing
