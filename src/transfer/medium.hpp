#pragma once

#include "comm/group.hpp"
#include "relight/checkpoint.hpp"
#include "transfer/transfer.hpp"

namespace relight::detail {

/// What the ranks move a checkpoint's regions to or from. All of it is collective.
class Medium {
 public:
  virtual ~Medium() = default;

  [[nodiscard]] virtual Group& group() const = 0;
  /// Never `automatic`.
  [[nodiscard]] virtual Io io() const = 0;
  /// The mode whose routes the regions must take.
  [[nodiscard]] virtual Io routed_like() const { return io(); }

  /// Moves each region by its route.
  virtual void move(Transfer& transfer) = 0;
  /// The same without MPI-IO, which does not report every failure.
  virtual void move_plainly(Transfer& transfer) { move(transfer); }
  /// From now on, no host's cache but rank 0's plays a part.
  virtual void leave_to_root() {}
};

}  // namespace relight::detail
