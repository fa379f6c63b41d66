#include "checkpoint/own_row.hpp"

#include <algorithm>
#include <unordered_map>

#include "state/names.hpp"

namespace relight::detail {

OwnRow::OwnRow(const Snapshot& snapshot, const NameSet& differing) {
  RankDocument contents;
  for (const DeclaredValue& value : snapshot.values) {
    if (value.per_rank || differing.contains(value.name)) contents.values[value.name] = value.value;
  }

  std::vector<const DeclaredTensor*> own;
  for (const DeclaredTensor& tensor : snapshot.tensors) {
    if (tensor.per_rank || differing.contains(tensor.name)) own.push_back(&tensor);
  }
  // Wide elements first: then each tensor is aligned to its element, with no padding.
  std::ranges::sort(own, [](const DeclaredTensor* a, const DeclaredTensor* b) {
    if (element_bytes(a->dtype) == element_bytes(b->dtype)) return a->name < b->name;
    return element_bytes(a->dtype) > element_bytes(b->dtype);
  });

  std::unordered_map<std::string, std::uint64_t> offsets;
  for (const DeclaredTensor* tensor : own) {
    if (tensor->per_rank && tensor->shards.empty()) {
      contents.tensors.emplace(
          tensor->name, RankTensor{tensor->dtype, tensor->shape, Box::whole(tensor->shape).offset});
    }
    for (const Shard& shard : tensor->shards) {
      const auto [stored, is_new] = offsets.try_emplace(storage_key(shard.tensor), tensor_bytes);
      if (is_new) {
        tensors.push_back({tensor_bytes, shard.tensor, is_reserved(tensor->name)});
        tensor_bytes += byte_count(tensor->dtype, shard.tensor.shape);
      }
      contents.tensors.emplace(tensor->name, RankTensor{tensor->dtype, shard.tensor.shape,
                                                        shard.offset, stored->second});
    }
  }
  document = contents.encode();
}

}  // namespace relight::detail
