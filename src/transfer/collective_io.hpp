#pragma once

#include "comm/group.hpp"
#include "relight/checkpoint.hpp"
#include "store/file.hpp"
#include "transfer/transfer.hpp"

namespace relight::detail {

/// MPI-IO, as a group of MPI's ranks offers it.
class CollectiveIo {
 public:
  virtual ~CollectiveIo() = default;

  /// Moves each region by its route, in collective calls. Does not sync. Failures are
  /// thrown on every rank, and a hang ends the process.
  virtual void move(Group& group, const Aggregators& aggregators, const File& file,
                    const IoTuning& tuning, Transfer& transfer) const = 0;
  /// Throws UsageError for a hint that MPI would refuse.
  virtual void check_hints(const IoTuning& tuning) const = 0;
};

}  // namespace relight::detail
