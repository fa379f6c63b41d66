#pragma once

#include <string>
#include <vector>

#include "bench/workload.hpp"
#include "relight/state.hpp"

// Models whose tensors have no memory, as one rank of many holds them.
namespace relight::bench {

struct Phantom final : Stateful {
  struct Held {
    TensorSpec spec;
    detail::Box box;
    /// Whether no lower rank holds any of it.
    bool is_first_holder = false;
  };

  void declare(const Entry& entry) override;

  std::vector<Held> tensors;
  /// In the pipeline.
  int stage = 0;
};

/// 1,000 tensors of Llama 3 8B, of which every rank has a part.
Phantom dense_model(const std::string& sharding, int rank, int ranks);

/// A mixture of experts with DeepSeek-V3's widths, in 16 pipeline stages of 4 layers, with 8-way
/// tensor parallelism. Each 128 ranks add two experts to every layer, and a replica of all else.
Phantom expert_model(int rank, int ranks);
inline constexpr int least_expert_ranks = 128;

}  // namespace relight::bench
