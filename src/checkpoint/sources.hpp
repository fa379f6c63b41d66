#pragma once

#include <functional>
#include <optional>

#include "checkpoint/snapshot.hpp"

namespace relight::detail {

/// Memory that a background save copies, under all its names.
struct Source {
  const std::string* name;
  /// The snapshot's.
  std::vector<TensorView*> views{};
  bool steady = true;
  /// In the area that it is copied to, if it fits.
  std::optional<std::uint64_t> offset{};

  [[nodiscard]] const TensorView& memory() const { return *views.front(); }
  [[nodiscard]] std::uint64_t bytes() const { return byte_count(memory().dtype, memory().shape); }
  /// Places it after `end`, which it then moves, unless it would end past the budget.
  bool place(std::uint64_t& end, std::uint64_t budget);
  /// Points its views at its place in `area`, and returns what they were.
  [[nodiscard]] TensorView move_to(const TensorView& area) const;
};

/// Gets the numbers of a tensor in the snapshot, and of its shard.
using ShardFilter = std::function<bool(std::size_t, std::size_t)>;

std::vector<Source> list_sources(Snapshot& snapshot, const ShardFilter& is_wanted);

}  // namespace relight::detail
