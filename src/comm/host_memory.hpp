#pragma once

#include <memory>
#include <vector>

#include "comm/group.hpp"

namespace relight::detail {

/// Some memory of each rank, which the others can read. For ranks that all share a host. A
/// collective call orders one rank's writes before the others' reads.
class HostMemory {
 public:
  /// Collective. Null on every rank if some rank cannot reach another's memory.
  static std::unique_ptr<HostMemory> share(Group& group, std::size_t bytes);

  /// Only a rank's own may be written.
  [[nodiscard]] char* of_rank(std::size_t rank) const { return mappings_[rank].get(); }

 private:
  std::vector<std::shared_ptr<char>> mappings_;
};

}  // namespace relight::detail
