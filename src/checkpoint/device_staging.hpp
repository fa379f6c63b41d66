#pragma once

#include <map>

#include "checkpoint/sources.hpp"
#include "comm/group.hpp"
#include "state/device.hpp"

namespace relight::detail {

/// The memory on the devices that overlapped saves copy their tensors to. That is many times
/// faster than a download, so the user's stream waits only for a moment.
class DeviceStaging {
 public:
  /// Places all the sources, which are on devices, or else gives the memory back. Collective, and
  /// true only if every rank has room.
  bool reserve(Group& group, std::span<Source> sources, std::optional<std::uint64_t> budget);
  /// Queues the copies ahead of whatever the user's streams are given next, and points the sources
  /// at them. `live` gets the views that must be kept until the copies have run.
  void copy(std::span<const Source> sources, std::vector<TensorView>& live) const;

  void release() { areas_.clear(); }

 private:
  using Sizes = std::map<std::shared_ptr<Device>, std::uint64_t>;

  [[nodiscard]] std::uint64_t held_bytes(const std::shared_ptr<Device>& device) const;
  [[nodiscard]] bool has_room(const Sizes& sizes) const;
  void allocate(const Sizes& sizes);

  std::map<std::shared_ptr<Device>, TensorView> areas_;
};

}  // namespace relight::detail
