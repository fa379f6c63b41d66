#pragma once

#include <span>
#include <string>
#include <vector>

#include "relight/state.hpp"
#include "state/declared.hpp"

namespace relight::detail {

struct DeclaredValue {
  std::string name{};
  bool per_rank = false;
  bool is_generator = false;
  Value value{};
};

/// What one rank has to save. Values are copies; tensors are still the live ones.
struct Snapshot {
  std::vector<DeclaredTensor> tensors;
  std::vector<DeclaredValue> values;
  std::vector<std::shared_ptr<const void>> kept_alive;
  /// What it is known to leave out. They are among the values too.
  std::vector<std::string> gaps;

  /// Local. Throws whatever the tracked objects throw.
  static Snapshot take(const State& state, bool compare_replicas);
};

}  // namespace relight::detail
