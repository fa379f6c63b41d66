// relight::cuda. Without a GPU, only cuRAND's host generator and the index arithmetic run.
#include "relight/cuda.hpp"

#include <set>
#include <thread>

#include "base/hash.hpp"
#include "cuda/calls.hpp"
#include "cuda/kernels.hpp"
#include "fixtures.hpp"
#include "state/declared.hpp"
#include "state/digest.hpp"
#include "state/strided.hpp"

namespace relight::testing {
namespace {

using cuda::check;
using cuda::Philox;

std::vector<float> draws_of(Philox& generator) {
  std::vector<float> numbers(1007);
  generator.uniform(numbers.data(), 1001);
  generator.normal(&numbers[1001], 6);
  return numbers;
}

std::uint64_t digest_of(const TensorView& tensor) {
  return detail::digests_of(std::array{&tensor}).at(0);
}

TEST_F(MpiTest, PhiloxGoesOnWhereItWasSavedAndNewRanksGetTheirOwn) {
  Philox generator(UINT64_MAX, Philox::Output::host);
  State state = State().track("philox", generator);
  const std::vector<float> first = draws_of(generator);
  on_ranks(1, [&](const Communicator& one) { save(one, path, state); });
  const std::vector<float> second = draws_of(generator);
  EXPECT_NE(first, second);

  Philox restarted(0, Philox::Output::host);
  load(world, path, State().track("philox", restarted), {.world = Match::lenient});
  const std::vector<float> resumed = draws_of(restarted);
  EXPECT_EQ(resumed == second, rank == 0);
  const std::vector<std::uint64_t> draws = all_gather(std::bit_cast<std::uint32_t>(resumed[0]));
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), size);
}

TEST_F(MpiTest, PhiloxGivesCurandsOwnSequence) {
  curandGenerator_t plain = nullptr;
  std::vector<std::uint32_t> expected(300'000);
  std::vector<float> expected_normal(8);
  EXPECT_EQ(curandCreateGeneratorHost(&plain, CURAND_RNG_PSEUDO_PHILOX4_32_10) |
                curandSetPseudoRandomGeneratorSeed(plain, 9),
            0);
  EXPECT_EQ(curandGenerate(plain, expected.data(), expected.size()), 0);
  EXPECT_EQ(curandSetGeneratorOffset(plain, 0), 0);
  EXPECT_EQ(curandGenerateNormal(plain, expected_normal.data(), 8, 0, 1), 0);
  EXPECT_EQ(curandDestroyGenerator(plain), 0);

  Philox generator(9, Philox::Output::host);
  std::vector<std::uint32_t> drawn(expected.size());
  generator.bits(drawn.data(), 7);
  generator.bits(&drawn[7], 270'001);
  generator.bits(&drawn[270'008], 29'992);
  EXPECT_TRUE(drawn == expected);
  generator.reseed(9);
  std::vector<float> normal(8);
  generator.normal(normal.data(), 2);
  generator.normal(&normal[2], 6);
  EXPECT_EQ(normal, expected_normal);
  message_of<UsageError>([&] { generator.normal(normal.data(), 3); });
}

TEST_F(MpiTest, TheKernelFindsElementsWhereTheHostDoes) {
  const TensorView tensor{nullptr, DType::float64, {3, 4, 5}, {1, -40, 6}};
  const cuda::BoxLayout layout{3, 8, 60, {3, 4, 5}, {1, -40, 6}};
  for (std::int64_t number = 0; number < 60; ++number) {
    EXPECT_EQ(layout.byte_offset(number), detail::Strided::in_memory(tensor).offset_at(8 * number));
  }
}

TEST_F(MpiTest, TheKernelAddsRowsUpAsTheHostDoes) {
  Bytes bytes = random_bytes(3 * detail::digest_row_bytes, 1);
  const cuda::RowSums sums{reinterpret_cast<const std::int32_t*>(bytes.data()),
                           detail::digest_keys().data(), 3, detail::digest_row_words};
  std::uint64_t digest = 0;
  for (std::uint32_t row = 0; row < 3; ++row) {
    std::uint64_t sum = 0;
    for (int lane = 0; lane < cuda::RowSums::lanes; ++lane) sum += sums.share(row, lane);
    digest += detail::mix(row, sum);
  }
  const TensorView tensor = detail::checked({bytes.data(), DType::uint8, {std::ssize(bytes)}});
  EXPECT_EQ(digest, digest_of(tensor));
}

class Gpu : public MpiTest {
 protected:
  static constexpr std::int64_t side = 3000;
  static constexpr std::size_t bytes = side * side * sizeof(std::int32_t);

  void SetUp() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
      EXPECT_THAT(message_of<IoError>([&] { cuda::view(&count, {1}); }),
                  HasSubstr("cudaPointerGetAttributes failed"));
      EXPECT_EQ(std::getenv("RELIGHT_TEST_NEEDS_GPU"), nullptr) << "there is no GPU";
      GTEST_SKIP() << "needs a GPU";
    }
    check(cudaSetDevice(rank % count), "cudaSetDevice");
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    check(cudaMalloc(&memory, bytes), "cudaMalloc");
  }

  void TearDown() override {
    if (memory != nullptr) check(cudaFree(memory), "cudaFree");
  }

  /// Behind a long wait, so that the host gets ahead of it.
  void fill_late(int byte) const {
    const auto dawdle = [](void* /*unused*/) {
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
    };
    check(cudaLaunchHostFunc(stream, dawdle, nullptr), "cudaLaunchHostFunc");
    check(cudaMemsetAsync(memory, byte, bytes, stream), "cudaMemsetAsync");
  }

  [[nodiscard]] Bytes on_host() const {
    Bytes copy(bytes);
    check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
    check(cudaMemcpy(copy.data(), memory, bytes, cudaMemcpyDefault), "cudaMemcpy");
    return copy;
  }

  cudaStream_t stream = nullptr;
  void* memory = nullptr;
};

TEST_F(Gpu, ATransposedViewCrossesToTheHostAndBack) {
  Bytes original = random_bytes(bytes, 1);
  Bytes back(bytes);
  State on_gpu =
      State().track("w", cuda::view(memory, DType::int32, {side, side}, {1, side}, stream));
  save(world, path,
       State().track("w", TensorView{original.data(), DType::int32, {side, side}, {1, side}}));
  load(world, path, on_gpu);
  EXPECT_TRUE(on_host() == original);
  for (const Shape& strides : {Shape{1, side}, Shape{side, 1}}) {
    EXPECT_EQ(digest_of(cuda::view(memory, DType::int32, {side, side}, strides, stream)),
              digest_of({original.data(), DType::int32, {side, side}, strides}));
  }
  save_async(world, path, on_gpu, {}, {.overlapped = true}).wait();
  load(world, path,
       State().track("w", TensorView{back.data(), DType::int32, {side, side}, {1, side}}));
  EXPECT_TRUE(back == original);
  message_of<UsageError>([&] { cuda::view(back.data(), {1}); });
}

TEST_F(Gpu, ABusyStreamCausesNoRace) {
  State state = State().track("w", cuda::view(memory, DType::int32, {side, side}, {}, stream),
                              {.steady = true});
  fill_late(1);
  save(world, path, state);
  fill_late(2);
  load(world, path, state);
  EXPECT_TRUE(on_host() == Bytes(bytes, 1));

  for (const bool overlapped : {false, true}) {
    fill_late(3);
    const PendingSave pending = save_async(world, path, state, {}, {.overlapped = overlapped});
    EXPECT_EQ(cudaStreamQuery(stream), overlapped ? cudaErrorNotReady : cudaSuccess);
    check(cudaMemsetAsync(memory, 4, bytes, stream), "cudaMemsetAsync");
    pending.wait();
    load(world, path, state);
    EXPECT_TRUE(on_host() == Bytes(bytes, 3));
  }
}

TEST_F(Gpu, CaptureIsRefused) {
  const State state = State().track("w", cuda::view(memory, DType::int32, {side}, {}, stream));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
  EXPECT_THAT(agreed_error<UsageError>([&] { save(world, path, state); }), HasSubstr("captured"));
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");
  check(cudaGraphDestroy(graph), "cudaGraphDestroy");
}

TEST_F(Gpu, DeviceStatesAndTheDeviceGeneratorComeBack) {
  cuda::DeviceStates states(static_cast<curandStatePhilox4_32_10*>(memory), 1000, stream);
  states.reseed(5 + rank);
  const Value seeded = states.state();
  save(world, path, State().track("states", states));
  states.reseed(99);
  EXPECT_NE(states.state(), seeded);
  load(world, path, State().track("states", states));
  EXPECT_EQ(states.state(), seeded);
  cuda::DeviceStates other(static_cast<curandStateXORWOW*>(memory), 1000, stream);
  agreed_error<IncompatibleError>([&] { load(world, path, State().track("states", other)); });

  Philox on_gpu(3, Philox::Output::device, stream);
  on_gpu.bits(static_cast<std::uint32_t*>(memory), 7);
  on_gpu.bits(static_cast<std::uint32_t*>(memory) + 7, (bytes / 4) - 7);
  Bytes expected(bytes);
  Philox(3, Philox::Output::host)
      .bits(reinterpret_cast<std::uint32_t*>(expected.data()), bytes / 4);
  EXPECT_TRUE(on_host() == expected);
}

}  // namespace
}  // namespace relight::testing
