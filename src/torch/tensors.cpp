#include "torch/tensors.hpp"

#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <torch/version.h>

#include <array>
#include <unordered_set>

#include "base/text.hpp"
#include "relight/error.hpp"
#include "state/box.hpp"
#include "torch/devices.hpp"

namespace relight {
namespace {

using detail::cat;
using Scalar = at::ScalarType;

constexpr auto dtypes = std::to_array<std::pair<Scalar, DType>>({
    {Scalar::Bool, DType::boolean},
    {Scalar::Byte, DType::uint8},
    {Scalar::UInt16, DType::uint16},
    {Scalar::UInt32, DType::uint32},
    {Scalar::UInt64, DType::uint64},
    {Scalar::Char, DType::int8},
    {Scalar::Short, DType::int16},
    {Scalar::Int, DType::int32},
    {Scalar::Long, DType::int64},
    {Scalar::Half, DType::float16},
    {Scalar::BFloat16, DType::bfloat16},
    {Scalar::Float, DType::float32},
    {Scalar::Double, DType::float64},
    {Scalar::ComplexHalf, DType::complex32},
    {Scalar::ComplexFloat, DType::complex64},
    {Scalar::ComplexDouble, DType::complex128},
    {Scalar::Float8_e5m2, DType::float8_e5m2},
    {Scalar::Float8_e4m3fn, DType::float8_e4m3fn},
    {Scalar::Float8_e5m2fnuz, DType::float8_e5m2fnuz},
    {Scalar::Float8_e4m3fnuz, DType::float8_e4m3fnuz},
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 8
    {Scalar::Float8_e8m0fnu, DType::float8_e8m0fnu},
    {Scalar::Float4_e2m1fn_x2, DType::float4_e2m1fn_x2},
#endif
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14
    {Scalar::BComplex32, DType::bcomplex32},
#endif
#if __has_include(<torch/headeronly/util/Float8_e5m3fnu.h>)
    {Scalar::Float8_e5m3fnu, DType::float8_e5m3fnu},
#endif
});

DType dtype_of(const at::Tensor& tensor) {
  for (const auto& [scalar, dtype] : dtypes) {
    if (scalar == tensor.scalar_type()) return dtype;
  }
  throw UsageError(cat("tensors of type ", tensor.scalar_type(), " cannot be stored; ",
                       "track their bytes and scales as plain tensors"));
}

void declare_gradient(const at::Tensor& parameter, const Entry& place) {
  at::Tensor gradient = parameter.grad();
  if (const auto stored = place.exchange(gradient.defined())) {
    if (!stored->boolean()) {
      gradient.reset();
    } else if (!gradient.defined()) {
      gradient = at::zeros_like(parameter);
    }
    place.on_loaded([parameter, gradient] { parameter.mutable_grad() = gradient; });
  }
  if (gradient.defined()) place["grad"].track(std::as_const(gradient));
}

}  // namespace

TensorView view(const at::Tensor& tensor) {
  if (!tensor.defined()) throw UsageError("the tensor is undefined");
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    throw UsageError("only dense tensors can be stored");
  }
  const auto device = tensor.is_cpu() ? nullptr : detail::device_for(tensor.device());
  if (tensor.is_conj() || tensor.is_neg()) {
    throw UsageError("the tensor is a conjugated or negated view; resolve it first");
  }
  const DType dtype = dtype_of(tensor);
  // The owner points at the tensor itself, which tells apart parameters that share their memory.
  const auto held = std::make_shared<std::pair<at::Tensor, at::Storage>>(tensor, tensor.storage());
  TensorView memory{tensor.data_ptr(), dtype, tensor.sizes().vec(), tensor.strides().vec(),
                    std::shared_ptr<void>(held, tensor.unsafeGetTensorImpl())};
  if (!tensor.is_inference()) memory.version = [kept = &held->first] { return kept->_version(); };
  memory.device = device;
  return memory;
}

void Adapter<at::Tensor>::declare(const at::Tensor& tensor, const Entry& entry) {
  if (tensor.defined() && (tensor.is_conj() || tensor.is_neg())) {
    // Their memory does not hold their values.
    const at::Tensor resolved = tensor.detach().resolve_conj().resolve_neg();
    entry.track(view(resolved));
    entry.on_loaded([tensor, resolved] { tensor.detach().copy_(resolved); });
    return;
  }
  const bool is_parameter = tensor.defined() && tensor.requires_grad() && tensor.is_leaf();
  (is_parameter ? entry.steady() : entry).track(view(tensor));
  if (entry.loading() && !tensor.is_inference()) {
    // So that autograd refuses a graph that was built from the old values.
    entry.on_loaded([tensor] { tensor.unsafeGetTensorImpl()->bump_version(); });
  }
}

void Adapter<at::Tensor>::declare(at::Tensor& variable, const Entry& entry) {
  if (variable.defined()) {
    declare(std::as_const(variable), entry);
  } else if (const auto stored = entry.stored()) {
    if (!entry.placement().value_or(Placement()).offset.empty()) {
      throw UsageError(
          "an undefined tensor does not say how large its shard is; allocate it first");
    }
    const at::Tensor allocated = detail::zeros_like_stored(*stored, at::kCPU);
    declare(allocated, entry);
    entry.on_loaded([&variable, allocated] { variable = allocated; });
  }
}

void Adapter<Gradients>::declare(const Gradients& gradients, const Entry& entry) {
  const Entry placed = entry.with(entry.placement().value_or(Placement::per_rank()));
  entry.declare_last([placed, parameters = detail::distinct_parameters(gradients.parameters)] {
    for (const at::Tensor& parameter : parameters) {
      declare_gradient(parameter, detail::place_beside(placed, parameter));
    }
  });
}

namespace detail {

at::Tensor zeros_like_stored(const StoredTensor& stored, c10::Device device) {
  for (const auto& [scalar, dtype] : dtypes) {
    if (dtype == stored.dtype)
      return at::zeros(stored.shape, at::TensorOptions(scalar).device(device));
  }
  throw IncompatibleError(cat("this LibTorch has no type ", name_of(stored.dtype)));
}

Entry place_beside(const Entry& entry, const at::Tensor& parameter) {
  const TensorView memory = view(parameter);
  if (const auto place = entry.beside(memory)) return *place;
  throw UsageError(cat("a parameter (", describe(memory.dtype, memory.shape), ") has no name: ",
                       "track the module or tensor that it is, or is a slice of"));
}

std::vector<at::Tensor> distinct_parameters(const std::vector<at::Tensor>& parameters) {
  std::unordered_set<const void*> seen;
  std::vector<at::Tensor> distinct;
  for (const at::Tensor& parameter : parameters) {
    if (parameter.numel() > 0 && seen.insert(parameter.unsafeGetTensorImpl()).second) {
      distinct.push_back(parameter);
    }
  }
  return distinct;
}

}  // namespace detail
}  // namespace relight
