#pragma once

#include "base/memory.hpp"
#include "checkpoint/save_plan.hpp"
#include "relight/checkpoint.hpp"

namespace relight::detail {

/// The memory that a State's background saves copy its tensors to, one save after the other.
class Staging {
 public:
  struct Copy {
    std::string name;
    TensorView live;
    TensorView staged;
    /// When the save began.
    std::int64_t version = 0;

    void run() const;
    [[nodiscard]] bool has_changed() const { return live.version && live.version() != version; }
    /// Also without a version, by reading both.
    [[nodiscard]] bool differs() const;
  };

  struct Copies {
    std::vector<Copy> now;
    /// Those of an overlapped save that can wait.
    std::vector<Copy> late;
    /// Whether some tensors did not fit.
    bool overflow = false;
  };

  /// Collective.
  explicit Staging(Group& group);

  /// Points the snapshot's tensors at the staging area, as far as they fit. Copies nothing.
  Copies assign(Snapshot& snapshot, const SavePlan& plan, bool compare_replicas,
                const Background& options);

  [[nodiscard]] bool holds(const TensorView& tensor) const { return pages_.contains(tensor.data); }

 private:
  std::uint64_t default_budget_bytes_;
  Pages pages_;
};

}  // namespace relight::detail
