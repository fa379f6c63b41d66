#include "torch/cuda_driver.hpp"

#include <dlfcn.h>

#include <array>

#include "base/text.hpp"
#include "relight/error.hpp"

namespace relight::detail {
namespace {

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  static void* const driver = ::dlopen("libcuda.so.1", RTLD_LAZY);
  void* function = driver != nullptr ? ::dlsym(driver, name) : nullptr;
  if (function == nullptr) throw IoError(cat("the CUDA driver has no ", name));
  if (const int code = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...); code != 0) {
    throw IoError(cat(name, " failed with CUDA driver error ", code));
  }
}

}  // namespace

char* allocate_cuda_pinned(std::size_t bytes) {
  constexpr unsigned for_every_context = 1;
  void* memory = nullptr;
  call_driver("cuMemHostAlloc", &memory, bytes, for_every_context);
  return static_cast<char*>(memory);
}

void free_cuda_pinned(void* memory) { call_driver("cuMemFreeHost", memory); }

std::string cuda_device_name(int ordinal) {
  int device = 0;
  call_driver("cuDeviceGet", &device, ordinal);
  std::array<char, 256> name{};
  call_driver("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
  return name.data();
}

}  // namespace relight::detail
