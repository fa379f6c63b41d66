#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/group.hpp"
#include "relight/tensor.hpp"
#include "state/box.hpp"

namespace relight::bench {

struct TensorSpec {
  std::string name;
  DType dtype;
  Shape shape;
  /// The dimension along which the ranks cut it. Without one it is replicated.
  std::optional<std::size_t> split{};

  [[nodiscard]] detail::Box box_of(int rank, int ranks) const;
};

inline const std::vector<std::string> workload_names = {"gpt2", "llama-8b", "llama-70b", "small"};
inline const std::vector<std::string> sharding_names = {"rows", "columns", "replicated"};

/// `scale` multiplies the rows of each tensor, or for `small` the number of tensors.
std::vector<TensorSpec> make_workload(const std::string& name, double scale,
                                      const std::string& sharding);
/// The same for the types and shapes of a checkpoint's tensors, which only rank 0 reads. `name` is
/// that of `find_checkpoint`. Collective.
std::vector<TensorSpec> read_workload(detail::Group& group, const std::string& name, double scale,
                                      const std::string& sharding);

std::uint64_t total_bytes(const std::vector<TensorSpec>& tensors);

}  // namespace relight::bench
