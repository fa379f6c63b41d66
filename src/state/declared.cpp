#include "state/declared.hpp"

#include "base/text.hpp"
#include "base/wire.hpp"
#include "relight/error.hpp"

namespace relight::detail {
namespace {

std::vector<Shard> shards_of_flat(const TensorView& tensor, const Placement& placement) {
  const Shape& shape = placement.global_shape;
  check_shape(shape);
  const Shape flattened = {static_cast<std::int64_t>(element_count(shape))};
  if (!lies_within({placement.offset, tensor.shape}, flattened)) {
    throw UsageError(cat("a tensor of shape ", describe(tensor.shape), " at element ",
                         describe(placement.offset), " is no flat slice of ", describe(shape)));
  }
  Shape strides = row_major_strides(shape);
  for (std::int64_t& stride : strides) stride *= tensor.strides[0];
  std::vector<Shard> shards;
  std::int64_t bytes_before = 0;
  const auto first = static_cast<std::uint64_t>(placement.offset[0]);
  for (const Box& box : boxes_of_range(shape, first, element_count(tensor.shape))) {
    char* data = static_cast<char*>(tensor.data) + (bytes_before * tensor.strides[0]);
    shards.push_back(
        {box.offset,
         {data, tensor.dtype, box.extent, strides, tensor.owner, tensor.version, tensor.device}});
    bytes_before += static_cast<std::int64_t>(byte_count(tensor.dtype, box.extent));
  }
  return shards;
}

void add_shard(DeclaredTensor& declared, Shard shard) {
  if (shard.tensor.dtype != declared.dtype) {
    throw UsageError(cat("a shard of type ", name_of(shard.tensor.dtype), " in a tensor of type ",
                         name_of(declared.dtype)));
  }
  if (element_count(shard.tensor.shape) == 0) return;
  if (!lies_within(shard.offset, shard.tensor.shape, declared.shape)) {
    throw UsageError(cat("the shard of shape ", describe(shard.tensor.shape), " at ",
                         describe(shard.offset), " lies outside ", describe(declared.shape)));
  }
  declared.shards.push_back(std::move(shard));
}

}  // namespace

TensorView checked_view(void* data, DType dtype, std::size_t elements, Shape shape) {
  check_shape(shape);
  if (element_count(shape) != elements) {
    throw UsageError(cat("the shape ", describe(shape), " does not fit ", elements, " elements"));
  }
  return {data, dtype, std::move(shape)};
}

TensorView checked(TensorView tensor) {
  check_shape(tensor.shape);
  if (tensor.strides.empty()) tensor.strides = row_major_strides(tensor.shape);
  if (tensor.strides.size() != tensor.shape.size()) {
    throw UsageError(cat("the strides ", describe(tensor.strides), " do not fit the shape ",
                         describe(tensor.shape)));
  }
  if (byte_count(tensor.dtype, tensor.shape) > 0 && tensor.data == nullptr) {
    throw UsageError("the tensor's data pointer is null");
  }
  return tensor;
}

DeclaredTensor declare_tensor(std::string name, const TensorView& tensor,
                              const Placement& placement) {
  TensorView view = checked(tensor);
  if (placement.kind == Placement::Kind::flat) {
    return declare_tensor(std::move(name),
                          {view.dtype, placement.global_shape, shards_of_flat(view, placement)});
  }
  if (placement.kind == Placement::Kind::sharded) {
    check_shape(placement.global_shape);
    DeclaredTensor declared{std::move(name), false, view.dtype, placement.global_shape};
    add_shard(declared, {placement.offset, std::move(view)});
    return declared;
  }
  DeclaredTensor declared{std::move(name), placement.kind == Placement::Kind::per_rank, view.dtype,
                          view.shape};
  add_shard(declared, {Shape(view.shape.size(), 0), std::move(view)});
  return declared;
}

DeclaredTensor declare_tensor(std::string name, const ShardedTensor& tensor) {
  check_shape(tensor.shape);
  element_bytes(tensor.dtype);  // refuses an unknown type
  DeclaredTensor declared{std::move(name), false, tensor.dtype, tensor.shape};
  for (const Shard& shard : tensor.shards)
    add_shard(declared, {shard.offset, checked(shard.tensor)});
  return declared;
}

std::string storage_key(const TensorView& tensor) {
  Packer key;
  key.reserve(32);
  key.put(reinterpret_cast<std::uintptr_t>(tensor.data)).put(tensor.dtype).put_brief(tensor.shape);
  for (std::size_t d = 0; d < tensor.strides.size(); ++d) {
    if (tensor.shape[d] > 1) key.put_brief(static_cast<std::uint64_t>(tensor.strides[d]));
  }
  return key.take();
}

}  // namespace relight::detail
