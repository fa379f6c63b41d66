#include "torch/conditions.hpp"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <torch/version.h>

#include "state/walk.hpp"
#include "torch/devices.hpp"

namespace relight::detail {
namespace {

template <class Get>
Value told_or(const char* otherwise, Get get) {
  try {
    return Value::of(get());
  } catch (const c10::Error&) {
    return otherwise;
  }
}

/// LibTorch refuses to tell a precision that was set through both of its interfaces.
template <class Get>
Value precision(Get get) {
  return told_or("by operation", get);
}

Value::Map conditions_of_cuda(const Entry& entry) {
  const at::Context& context = at::globalContext();
  const at::CUDAHooksInterface& cuda = at::detail::getCUDAHooks();
  if (context.benchmarkCuDNN()) {
    Walk::of(entry).sink().note_inexact(
        "cuDNN's benchmark mode picks its algorithms anew in each job");
  }
  const std::vector<bool> attention = {context.userEnabledFlashSDP(),
                                       context.userEnabledMemEfficientSDP(),
                                       context.userEnabledMathSDP(), context.userEnabledCuDNNSDP()};
  const bool uses_cudnn = cuda.hasCuDNN() && context.userEnabledCuDNN();
  return {{"cuda", told_or("unknown", [&] { return cuda.versionCUDART(); })},
          {"cudnn", told_or("unknown", [&] { return uses_cudnn ? cuda.versionCuDNN() : 0; })},
          {"cudnn_deterministic", context.deterministicCuDNN()},
          {"cudnn_tf32", precision([&] { return context.allowTF32CuDNN(); })},
          {"attention_kernels", Value::of(attention)}};
}

}  // namespace

Value::Map conditions_of_torch(const Entry& entry) {
  const at::Context& context = at::globalContext();
  Value::Map conditions = {
      {"torch", TORCH_VERSION},
      {"threads", at::get_num_threads()},
      {"cpu", at::get_cpu_capability()},
      {"deterministic", context.deterministicAlgorithms()},
      {"matmul_precision", precision([&] { return context.float32MatmulPrecision(); })}};
  if (const auto devices = own_devices(entry); !devices.empty()) {
    conditions["gpu"] = device_for(devices.front())->model();
    if (devices.front().is_cuda()) conditions.merge(conditions_of_cuda(entry));
  }
  return conditions;
}

}  // namespace relight::detail
