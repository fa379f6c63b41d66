#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "base/log.hpp"
#include "base/text.hpp"
#include "relight/error.hpp"

// The one layer in which CUDA's calls are checked.
namespace relight::cuda {

inline void check(cudaError_t code, std::string_view call) {
  if (code == cudaSuccess) return;
  // Else the program's next kernel launch would seem to have failed.
  cudaGetLastError();
  throw IoError(detail::cat(call, " failed: ", cudaGetErrorString(code)));
}

/// For destructors.
inline void warn_of(cudaError_t code, std::string_view call) {
  if (code == cudaSuccess || code == cudaErrorCudartUnloading) return;
  detail::log_warning(detail::cat(call, " failed: ", cudaGetErrorString(code)));
}

/// Throws UsageError unless `data` is device memory.
int ordinal_of(const void* data);

/// Makes a device current while it lives.
class OnDevice {
 public:
  explicit OnDevice(int ordinal);
  ~OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  /// Negative if there is none to go back to.
  int former_ = -1;
};

}  // namespace relight::cuda
