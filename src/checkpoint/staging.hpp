#pragma once

#include "checkpoint/device_staging.hpp"
#include "relight/checkpoint.hpp"
#include "state/device.hpp"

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
    /// Of a late copy, likewise. Writes through `.data`, NumPy or a pointer leave the version
    /// alone.
    std::uint32_t crc = 0;

    /// From a device, it is only queued.
    void run() const;
    /// Whether the finished copy is not what the tensor held when the save began.
    [[nodiscard]] bool is_torn() const;
    [[nodiscard]] bool has_changed() const { return live.version && live.version() != version; }
    /// Also without a version, by reading the tensor.
    [[nodiscard]] bool differs() const;
  };

  struct Copies {
    std::vector<Copy> now;
    /// Those of an overlapped save that can wait. All are on the host.
    std::vector<Copy> late;
    /// From the copies on the devices, which no one else writes to.
    std::vector<Copy> downloads;
    /// Whether some live tensors did not fit.
    bool overflow = false;
  };

  /// Collective.
  explicit Staging(Group& group);

  DeviceStaging& on_devices() { return on_devices_; }

  /// Points the sources at the staging area, as far as they fit. Copies nothing. With
  /// `devices_are_copied`, those on devices lie in `on_devices`, and may stay there.
  Copies assign(std::span<Source> sources, bool devices_are_copied, const Background& options);

  /// `tensor` is on the host.
  [[nodiscard]] bool holds(const TensorView& tensor) const;

 private:
  void reserve(std::uint64_t bytes, std::uint64_t budget, const Devices& devices);

  std::uint64_t default_budget_bytes_;
  std::shared_ptr<char> area_;
  std::uint64_t area_bytes_ = 0;
  bool is_pinned_ = false;
  DeviceStaging on_devices_;
};

}  // namespace relight::detail
