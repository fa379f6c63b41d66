#pragma once

#include <string>
#include <vector>

#include "state/box.hpp"

namespace relight::detail {

/// A tensor entry as one rank declares it, checked. A whole tensor is a single shard.
struct DeclaredTensor {
  std::string name{};
  bool per_rank = false;
  DType dtype = DType::float32;
  Shape shape{};
  /// None is empty, and all have explicit strides.
  std::vector<Shard> shards{};
  bool steady = false;
};

/// Throws UsageError for a malformed view. The result has explicit strides.
TensorView checked(TensorView tensor);

/// These throw UsageError.
DeclaredTensor declare_tensor(std::string name, const TensorView& tensor,
                              const Placement& placement);
DeclaredTensor declare_tensor(std::string name, const ShardedTensor& tensor);

inline Box box_of(const Shard& shard) { return {shard.offset, shard.tensor.shape}; }

/// Equal for views of the same elements in the same order.
std::string storage_key(const TensorView& tensor);

}  // namespace relight::detail
