// Run on 2 ranks, in an empty directory. It needs no GPU.
#include <relight/cuda.hpp>

#include "expect.hpp"

// NOLINTNEXTLINE(misc-use-internal-linkage): it is never called, but must be linked
void on_a_gpu(relight::State& state, float* weights, cudaStream_t stream,
              curandStatePhilox4_32_10* philox, curandStateXORWOW* xorwow,
              curandStateMRG32k3a* mrg) {
  state.track("typed", relight::cuda::view(weights, {2, 2}, stream));
  state.track("strided", relight::cuda::view(weights, relight::DType::float32, {2}, {2}, stream));
  state.track("philox", std::make_shared<relight::cuda::DeviceStates>(philox, 1, stream));
  state.track("xorwow", std::make_shared<relight::cuda::DeviceStates>(xorwow, 1));
  state.track("mrg", std::make_shared<relight::cuda::DeviceStates>(mrg, 1));
  state.track("host", std::make_shared<relight::cuda::Philox>(
                          1, relight::cuda::Philox::Output::device, stream));
}

int main(int argc, char** argv) {
  const relight::MpiSession mpi(argc, argv);
  relight::cuda::Philox philox(1, relight::cuda::Philox::Output::host);
  relight::State state;
  state.track("philox", philox);
  const auto draw = [&] {
    std::uint32_t bits = 0;
    std::array<float, 4> numbers{};
    philox.bits(&bits, 1);
    philox.uniform(numbers.data(), 2);
    philox.normal(&numbers[2], 2, 0, 1);
    return std::pair(bits, numbers);
  };
  relight::save(MPI_COMM_WORLD, "cuda.h5", state);
  const auto expected = draw();
  relight::load(MPI_COMM_WORLD, "cuda.h5", state);
  expect(draw() == expected);
}
