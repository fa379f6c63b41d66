#include "checkpoint/device_staging.hpp"

#include "comm/agreement.hpp"

namespace relight::detail {

std::uint64_t DeviceStaging::held_bytes(const std::shared_ptr<Device>& device) const {
  const auto area = areas_.find(device);
  return area == areas_.end() ? 0 : element_count(area->second.shape);
}

bool DeviceStaging::has_room(const Sizes& sizes) const {
  return std::ranges::all_of(sizes, [&](const auto& wanted) {
    const auto& [device, bytes] = wanted;
    const Device::Room room = device->room();
    // The training may come to need more. Once it has taken half of this margin, it gets the rest.
    const std::uint64_t margin = room.total_bytes / 8;
    return held_bytes(device) >= bytes ? room.free_bytes >= margin / 2
                                       : room.free_bytes >= margin + bytes;
  });
}

void DeviceStaging::allocate(const Sizes& sizes) {
  for (const auto& [device, bytes] : sizes) {
    if (held_bytes(device) >= bytes) continue;
    areas_.erase(device);
    TensorView area = device->allocate(bytes);
    area.device = device;
    areas_.emplace(device, std::move(area));
  }
}

bool DeviceStaging::reserve(Group& group, std::span<Source> sources,
                            std::optional<std::uint64_t> budget) {
  Sizes sizes;
  bool fits = true;
  Outcome outcome;
  outcome.attempt([&] {
    for (Source& source : sources)
      fits = fits && source.place(sizes[source.memory().device], budget.value_or(UINT64_MAX));
    fits = fits && has_room(sizes);
  });
  const bool grows = std::ranges::any_of(
      sizes, [&](const auto& wanted) { return held_bytes(wanted.first) < wanted.second; });
  if (!group.any(!fits || outcome.failed())) {
    if (!group.any(grows)) return true;
    // Ranks that share a device have each seen the same room, so they look again once all have
    // theirs.
    outcome.attempt([&] { allocate(sizes); });
    if (!group.any(outcome.failed())) {
      outcome.attempt([&] { fits = has_room(sizes); });
      if (!group.any(!fits || outcome.failed())) return true;
    }
  }
  release();
  return false;
}

void DeviceStaging::copy(std::span<const Source> sources, std::vector<TensorView>& live) const {
  live.reserve(live.size() + sources.size());
  std::map<std::shared_ptr<Device>, std::vector<Device::Packing>> packings;
  for (const Source& source : sources) {
    const TensorView& tensor = live.emplace_back(source.move_to(areas_.at(source.memory().device)));
    packings[tensor.device].push_back({&tensor, {0, source.bytes()}, source.offset.value_or(0)});
  }
  for (const auto& [device, list] : packings) {
    device->pack(list, areas_.at(device));
    device->mark()->hold_users_stream();
  }
}

}  // namespace relight::detail
