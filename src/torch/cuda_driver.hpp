#pragma once

#include <cstddef>
#include <string>

// Two things that LibTorch's device-neutral interface lacks. They come from the driver that
// LibTorch has loaded, so that relight::torch builds without the CUDA Toolkit.
namespace relight::detail {

/// Exactly so many bytes, where LibTorch's allocator rounds up to a power of two and keeps them.
/// The calling thread must have a current context.
char* allocate_cuda_pinned(std::size_t bytes);
void free_cuda_pinned(void* memory);

std::string cuda_device_name(int ordinal);

}  // namespace relight::detail
