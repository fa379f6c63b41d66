#include "cuda/calls.hpp"

#include <cuda.h>

namespace relight::cuda {
namespace {

/// Going back to device 0 on a thread that never used it would create a context there.
bool thread_has_context() {
  static const auto get_current = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 12000, cudaEnableDefault,
                                           nullptr),
          "cudaGetDriverEntryPointByVersion");
    return reinterpret_cast<CUresult (*)(CUcontext*)>(function);
  }();
  CUcontext context = nullptr;
  return get_current != nullptr && get_current(&context) == CUDA_SUCCESS && context != nullptr;
}

}  // namespace

int ordinal_of(const void* data) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data), "cudaPointerGetAttributes");
  if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) {
    throw UsageError("the pointer is not to device memory; for host memory, use relight::view");
  }
  return attributes.device;
}

OnDevice::OnDevice(int ordinal) {
  if (thread_has_context()) check(cudaGetDevice(&former_), "cudaGetDevice");
  if (former_ == ordinal) {
    former_ = -1;
  } else {
    check(cudaSetDevice(ordinal), "cudaSetDevice");
  }
}

OnDevice::~OnDevice() {
  if (former_ >= 0) warn_of(cudaSetDevice(former_), "cudaSetDevice");
}

}  // namespace relight::cuda
