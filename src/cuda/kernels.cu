#include <curand_kernel.h>

#include <algorithm>

#include "cuda/kernels.hpp"

namespace relight::cuda {
namespace {

constexpr unsigned threads_per_block = 256;

/// Unlike a launch with chevrons, this returns its own error and not an earlier one.
template <class... Arguments>
cudaError_t launch(void (*kernel)(Arguments...), std::size_t threads, cudaStream_t stream,
                   Arguments... arguments) {
  void* pointers[] = {static_cast<void*>(&arguments)...};
  const auto blocks = static_cast<unsigned>((threads + threads_per_block - 1) / threads_per_block);
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), std::max(blocks, 1U),
                          threads_per_block, pointers, 0, stream);
}

__device__ std::int64_t thread_number() {
  return (std::int64_t{blockIdx.x} * blockDim.x) + threadIdx.x;
}

/// Byte by byte, since a raw pointer may have any alignment. The bus to the host is slower still.
__global__ void pack(BoxLayout layout, char* strided, char* packed, bool unpack) {
  const std::int64_t number = thread_number();
  if (number >= layout.elements) return;
  char* own = strided + layout.byte_offset(number);
  char* in_line = packed + (number * layout.element_bytes);
  for (int i = 0; i < layout.element_bytes; ++i)
    (unpack ? own : in_line)[i] = (unpack ? in_line : own)[i];
}

/// A warp has one row, so its threads leave or stay together.
__global__ void add_up_rows(RowSums sums, std::uint64_t* results) {
  const std::int64_t row = thread_number() / RowSums::lanes;
  const auto lane = static_cast<int>(thread_number() % RowSums::lanes);
  if (row >= sums.rows) return;
  std::uint64_t sum = sums.share(row, lane);
  for (unsigned distance = RowSums::lanes / 2; distance > 0; distance /= 2)
    sum += __shfl_down_sync(0xffffffff, sum, distance);
  if (lane == 0) results[row] = sum;
}

template <class State>
__global__ void seed_states(State* states, std::size_t count, std::uint64_t seed) {
  const auto number = static_cast<std::size_t>(thread_number());
  if (number < count) curand_init(seed, number, 0, &states[number]);
}

}  // namespace

cudaError_t queue_packing(const BoxLayout& layout, char* strided, char* packed, bool unpack,
                          cudaStream_t stream) {
  return launch(pack, static_cast<std::size_t>(layout.elements), stream, layout, strided, packed,
                unpack);
}

cudaError_t queue_row_sums(const RowSums& sums, std::uint64_t* results, cudaStream_t stream) {
  return launch(add_up_rows, static_cast<std::size_t>(sums.rows) * RowSums::lanes, stream, sums,
                results);
}

template <class State>
std::size_t size_of_state() {
  return sizeof(State);
}

template <class State>
cudaError_t queue_seeding(State* states, std::size_t count, std::uint64_t seed,
                          cudaStream_t stream) {
  // curand_init leaves padding alone, which would make equal states differ in the file.
  const cudaError_t cleared = cudaMemsetAsync(states, 0, count * sizeof(State), stream);
  return cleared != cudaSuccess ? cleared
                                : launch(seed_states<State>, count, stream, states, count, seed);
}

template std::size_t size_of_state<curandStatePhilox4_32_10>();
template std::size_t size_of_state<curandStateXORWOW>();
template std::size_t size_of_state<curandStateMRG32k3a>();
template cudaError_t queue_seeding(curandStatePhilox4_32_10*, std::size_t, std::uint64_t,
                                   cudaStream_t);
template cudaError_t queue_seeding(curandStateXORWOW*, std::size_t, std::uint64_t, cudaStream_t);
template cudaError_t queue_seeding(curandStateMRG32k3a*, std::size_t, std::uint64_t, cudaStream_t);

}  // namespace relight::cuda
