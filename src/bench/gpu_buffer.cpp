#include "bench/gpu_buffer.hpp"

#include "relight/error.hpp"

#ifdef RELIGHT_WITH_CUDA
#include "cuda/calls.hpp"
#include "relight/cuda.hpp"
#include "state/device.hpp"

namespace relight::bench {
namespace {

class CudaBuffer final : public GpuBuffer {
 public:
  CudaBuffer(std::span<char> host, int local_rank) : host_(host) {
    int count = 0;
    cuda::check(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
    cuda::check(cudaSetDevice(local_rank % count), "cudaSetDevice");
    void* memory = nullptr;
    cuda::check(cudaMalloc(&memory, host.size()), "cudaMalloc");
    memory_ = {static_cast<char*>(memory),
               [](void* own) { cuda::warn_of(cudaFree(own), "cudaFree"); }};
  }

  void upload() override { copy(memory_.get(), host_.data()); }
  void download() override { copy(host_.data(), memory_.get()); }
  void copy_to_pinned() override {
    if (!pinned_) pinned_ = cuda::view(memory_.get(), {1}).device->allocate_pinned(host_.size());
    copy(pinned_.get(), memory_.get());
  }

  [[nodiscard]] TensorView view_of(const TensorView& on_host) const override {
    return cuda::view(memory_.get() + (static_cast<char*>(on_host.data) - host_.data()),
                      on_host.dtype, on_host.shape);
  }

 private:
  void copy(char* to, const char* from) const {
    cuda::check(cudaMemcpy(to, from, host_.size(), cudaMemcpyDefault), "cudaMemcpy");
    cuda::check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

  std::span<char> host_;
  std::shared_ptr<char> memory_;
  std::shared_ptr<char> pinned_;
};

}  // namespace

std::unique_ptr<GpuBuffer> GpuBuffer::mirror(std::span<char> host, int local_rank) {
  return std::make_unique<CudaBuffer>(host, local_rank);
}

}  // namespace relight::bench
#else
std::unique_ptr<relight::bench::GpuBuffer> relight::bench::GpuBuffer::mirror(
    std::span<char> /*host*/, int /*local_rank*/) {
  throw UsageError("this relight-bench was built without the CUDA Toolkit");
}
#endif
