#include "checkpoint/staging.hpp"

#include "base/host.hpp"
#include "base/memory.hpp"
#include "comm/shuffle.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// Below this, a copy at once costs less than it would save.
constexpr std::uint64_t least_late_bytes = 64 << 10;

std::uint64_t share_of_free_memory(Group& group) {
  // Read before any rank of this host can have begun to copy.
  const std::uint64_t free_bytes = available_memory_bytes();
  return free_bytes / 2 / static_cast<std::uint64_t>(place_on_host(group, host_identity()).size);
}

}  // namespace

void Staging::Copy::run() const { TensorBytes(live).stream_out(static_cast<char*>(staged.data)); }

bool Staging::Copy::is_torn() const { return crc_of(staged) != crc; }

bool Staging::Copy::differs() const { return live.version ? has_changed() : crc_of(live) != crc; }

Staging::Staging(Group& group) : default_budget_bytes_(share_of_free_memory(group)) {}

bool Staging::holds(const TensorView& tensor) const {
  return reinterpret_cast<std::uintptr_t>(tensor.data) -
             reinterpret_cast<std::uintptr_t>(area_.get()) <
         area_bytes_;
}

void Staging::reserve(std::uint64_t bytes, std::uint64_t budget, const Devices& devices) {
  if (bytes <= area_bytes_ && area_bytes_ <= budget && (is_pinned_ || devices.empty())) return;
  area_.reset();
  area_bytes_ = 0;
  is_pinned_ = !devices.empty();
  if (is_pinned_) {
    area_ = devices.front()->allocate_pinned(bytes);
  } else {
    const auto pages = std::make_shared<Pages>();
    area_ = {pages, pages->reserve(bytes)};
  }
  area_bytes_ = bytes;
}

Staging::Copies Staging::assign(std::span<Source> sources, bool devices_are_copied,
                                const Background& options) {
  const std::uint64_t budget = options.memory_bytes.value_or(default_budget_bytes_);
  std::uint64_t end = 0;
  Devices devices;
  // A live tensor that does not fit holds the training up, so those come first.
  const auto is_live = [&](const Source& one) {
    return !(devices_are_copied && one.memory().device);
  };
  for (const bool live : {true, false}) {
    for (Source& source : sources) {
      if (is_live(source) == live && source.place(end, budget))
        add_device(devices, source.memory().device);
    }
  }
  reserve(end, budget, devices);

  Copies copies;
  for (const Source& source : sources) {
    const bool live = is_live(source);
    copies.overflow = copies.overflow || (live && !source.offset);
    if (!source.offset) continue;
    // On a device nothing would show a write, so the user's stream waits for those copies instead.
    const bool late = options.overlapped && source.steady && !source.memory().device &&
                      source.bytes() >= least_late_bytes;
    Copy copy{*source.name, source.move_to({area_.get()}), source.memory()};
    if (late && copy.live.version) copy.version = copy.live.version();
    std::vector<Copy>& if_live = late ? copies.late : copies.now;
    (live ? if_live : copies.downloads).push_back(std::move(copy));
  }
  return copies;
}

}  // namespace relight::detail
