#pragma once

#include <memory>
#include <span>

#include "relight/tensor.hpp"

namespace relight::bench {

/// A copy of a host buffer on the GPU of this rank, which is chosen by its rank on the host.
class GpuBuffer {
 public:
  /// Throws UsageError in a build without CUDA.
  static std::unique_ptr<GpuBuffer> mirror(std::span<char> host, int local_rank);
  virtual ~GpuBuffer() = default;

  virtual void upload() = 0;
  virtual void download() = 0;
  /// The fastest way off the GPU: one copy, to pinned memory that the first call allocates.
  virtual void copy_to_pinned() = 0;
  /// The same place on the GPU.
  [[nodiscard]] virtual TensorView view_of(const TensorView& on_host) const = 0;
};

}  // namespace relight::bench
