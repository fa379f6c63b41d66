#pragma once

#include "checkpoint/destination.hpp"
#include "tier/hosts.hpp"
#include "tier/part.hpp"

namespace relight::detail {

/// What one copy leaves for the next. Only the save in flight may touch it.
struct Slots {
  /// The id of the newest copy that is known to be whole. The next one leaves it alone.
  std::string whole{};
  /// The most that one copy has taken of this host so far.
  std::uint64_t bytes = 0;
};

/// Writes a save to the hosts, each part to its own host and that one's partner. The parts get
/// their names only when all are whole. Only rank 0's label counts. The other two arguments must
/// outlive the result.
std::unique_ptr<Destination> copy_destination(const Hosts& hosts, Slots& slots, CopyLabel label);

}  // namespace relight::detail
