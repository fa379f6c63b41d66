#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace relight::cuda {

/// A strided box, in a form that a kernel takes by value.
struct BoxLayout {
  static constexpr int most_dimensions = 32;

  int dimensions = 0;
  int element_bytes = 1;
  std::int64_t elements = 1;
  std::int64_t extents[most_dimensions] = {};
  /// In elements.
  std::int64_t strides[most_dimensions] = {};

  /// Of the element that has this number in row-major order.
  [[nodiscard]] __host__ __device__ std::int64_t byte_offset(std::int64_t number) const {
    std::int64_t offset = 0;
    for (int d = dimensions - 1; d >= 0; --d) {
      offset += number % extents[d] * strides[d];
      number /= extents[d];
    }
    return offset * element_bytes;
  }
};

/// Copies between the box at `strided` and packed device memory, in the direction asked for.
cudaError_t queue_packing(const BoxLayout& layout, char* strided, char* packed, bool unpack,
                          cudaStream_t stream);

/// The sums of state/digest.hpp, of which each thread of a warp takes a share.
struct RowSums {
  static constexpr int lanes = 32;

  const std::int32_t* words = nullptr;
  const std::uint64_t* keys = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  [[nodiscard]] __host__ __device__ std::uint64_t share(std::int64_t row, int lane) const {
    std::uint64_t sum = 0;
    for (std::int64_t column = lane; column < columns; column += lanes)
      sum +=
          static_cast<std::uint64_t>(std::int64_t{words[(row * columns) + column]}) * keys[column];
    return sum;
  }
};

cudaError_t queue_row_sums(const RowSums& sums, std::uint64_t* results, cudaStream_t stream);

// For cuRAND's three kinds of state, whose header only nvcc should have to read.
template <class State>
std::size_t size_of_state();
template <class State>
cudaError_t queue_seeding(State* states, std::size_t count, std::uint64_t seed,
                          cudaStream_t stream);

}  // namespace relight::cuda
