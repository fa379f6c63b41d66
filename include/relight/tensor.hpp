#pragma once

#include <array>
#include <bit>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <ranges>
#include <string_view>
#include <utility>
#include <vector>

namespace relight {

/// The element types have PyTorch's names.
enum class DType {
  boolean,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex32,
  bcomplex32,
  complex64,
  complex128,
  float8_e5m2,
  float8_e4m3fn,
  float8_e5m2fnuz,
  float8_e4m3fnuz,
  float8_e8m0fnu,
  float4_e2m1fn_x2,
  float8_e5m3fnu,
};

std::size_t element_bytes(DType dtype);
std::string_view name_of(DType dtype);

using Shape = std::vector<std::int64_t>;

namespace detail {
class Device;
}

/// Describes a tensor in memory, which a save reads and a load overwrites. Without an `owner`, the
/// caller keeps the memory alive and in place for as long as the view is tracked.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::float32;
  /// A scalar has an empty shape.
  Shape shape{};
  /// Strides count elements, and may be negative. Empty ones mean contiguous and row-major.
  Shape strides{};
  /// If set, this keeps the memory alive for as long as Relight holds the view.
  std::shared_ptr<void> owner{};
  /// If set, this gives a number that every write changes, by which an overlapped save notices one.
  std::function<std::int64_t()> version{};
  /// This is null for host memory. The `view` functions of torch.hpp and cuda.hpp set it.
  std::shared_ptr<detail::Device> device{};
};

/// A Shard is one box of a larger tensor, and `offset` is where its first element lies.
struct Shard {
  Shape offset{};
  TensorView tensor{};
};

/// Lists the boxes of a global tensor that this rank holds, of which there may be none. At a save,
/// the ranks' boxes must cover the tensor, and two boxes must be the same or apart.
struct ShardedTensor {
  DType dtype = DType::float32;
  Shape shape{};
  std::vector<Shard> shards{};
};

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::same_as<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::integral<T>) {
    constexpr std::array with_sign = {DType::int8, DType::int16, DType::int32, DType::int64};
    constexpr std::array without = {DType::uint8, DType::uint16, DType::uint32, DType::uint64};
    return std::get<std::countr_zero(sizeof(T))>(std::is_signed_v<T> ? with_sign : without);
  } else if constexpr (std::same_as<T, float>) {
    return DType::float32;
  } else if constexpr (std::same_as<T, double>) {
    return DType::float64;
  } else if constexpr (std::same_as<T, std::complex<float>>) {
    return DType::complex64;
  } else {
    static_assert(std::same_as<T, std::complex<double>>, "not a tensor element type");
    return DType::complex128;
  }
}

namespace detail {
TensorView checked_view(void* data, DType dtype, std::size_t elements, Shape shape);
}

/// Views a vector, array or span as a row-major tensor. Its elements must not move afterwards.
template <std::ranges::contiguous_range Range>
  requires std::ranges::borrowed_range<Range>
TensorView view(Range&& elements, Shape shape) {
  return detail::checked_view(std::ranges::data(elements),
                              dtype_of<std::ranges::range_value_t<Range>>(),
                              std::ranges::size(elements), std::move(shape));
}

template <std::ranges::contiguous_range Range>
  requires std::ranges::borrowed_range<Range>
TensorView view(Range&& elements) {
  return view(elements, {static_cast<std::int64_t>(std::ranges::size(elements))});
}

/// Says how the ranks' copies of an entry relate to each other.
struct Placement {
  enum class Kind { replicated, per_rank, sharded, flat };

  /// The entry is the same on every rank that declares it. Copies that turn out to differ are all
  /// kept.
  static Placement replicated() { return {}; }
  /// Each rank has its own, of any shape, or none.
  static Placement per_rank() { return {.kind = Kind::per_rank}; }
  /// The tensor is the box at `offset` of a tensor of `global_shape`.
  static Placement sharded(Shape global_shape, Shape offset) {
    return {Kind::sharded, std::move(global_shape), std::move(offset)};
  }
  /// The tensor has one dimension: the flattened global tensor from element `first` on.
  static Placement flat(Shape global_shape, std::int64_t first) {
    return {Kind::flat, std::move(global_shape), {first}};
  }

  Kind kind = Kind::replicated;
  Shape global_shape{};
  Shape offset{};
};

}  // namespace relight
