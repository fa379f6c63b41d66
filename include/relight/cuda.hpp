#pragma once

#include <cuda_runtime_api.h>
#include <curand.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "relight/relight.hpp"

struct curandStatePhilox4_32_10;  // NOLINT(readability-identifier-naming)
struct curandStateXORWOW;         // NOLINT(readability-identifier-naming)
struct curandStateMRG32k3a;       // NOLINT(readability-identifier-naming)

// For programs that use CUDA without LibTorch; link relight::cuda. A failed CUDA call is an
// IoError.
namespace relight::cuda {

/// Views device memory, which the caller keeps alive. A save or load waits for what `stream` has
/// been given by then, and an overlapped save makes the stream wait for its copies. It throws
/// UsageError if `data` is not device memory.
TensorView view(void* data, DType dtype, Shape shape, Shape strides = {},
                cudaStream_t stream = nullptr);

template <class T>
TensorView view(T* data, Shape shape, cudaStream_t stream = nullptr) {
  return view(data, dtype_of<T>(), std::move(shape), {}, stream);
}

/// Wraps cuRAND's Philox host generator. cuRAND does not tell its state, so this keeps count of it.
class Philox final : public Generator {
 public:
  /// Says where the numbers are written. `host` needs no GPU.
  enum class Output { device, host };

  explicit Philox(std::uint64_t seed, Output output = Output::device,
                  cudaStream_t stream = nullptr);

  void bits(std::uint32_t* out, std::size_t count);
  /// Fills `out` with numbers that are greater than 0 and at most 1.
  void uniform(float* out, std::size_t count);
  /// `count` must be even.
  void normal(float* out, std::size_t count, float mean = 0, float deviation = 1);

  [[nodiscard]] Value state() const override;
  void check_state(const Value& state) const override;
  void set_state(const Value& state) override;
  void reseed(std::uint64_t seed) override;

 private:
  void generate(std::size_t count, const std::function<curandStatus_t()>& call);

  std::shared_ptr<curandGenerator_st> generator_;
  std::uint64_t seed_;
  std::uint64_t offset_ = 0;
};

/// Refers to an array of cuRAND's device states, which your kernels draw from and which must
/// outlive this. `reseed` initializes them, each to its own subsequence. They are stored as a
/// value, which suits up to some megabytes.
class DeviceStates final : public Generator {
 public:
  DeviceStates(curandStatePhilox4_32_10* states, std::size_t count, cudaStream_t stream = nullptr);
  DeviceStates(curandStateXORWOW* states, std::size_t count, cudaStream_t stream = nullptr);
  DeviceStates(curandStateMRG32k3a* states, std::size_t count, cudaStream_t stream = nullptr);

  [[nodiscard]] Value state() const override;
  void check_state(const Value& state) const override;
  void set_state(const Value& state) override;
  void reseed(std::uint64_t seed) override { initialize_(seed); }

 private:
  template <class State>
  DeviceStates(const char* kind, State* states, std::size_t count, cudaStream_t stream);

  const char* kind_;
  TensorView bytes_;
  std::function<void(std::uint64_t)> initialize_;
};

}  // namespace relight::cuda
