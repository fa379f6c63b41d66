#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "state/strided.hpp"

namespace relight::detail {

/// A point in a device's queue of copies.
class Mark {
 public:
  virtual ~Mark() = default;

  [[nodiscard]] virtual bool is_reached() const = 0;
  /// Makes what the user's stream is given from now on wait for it. The host goes on.
  virtual void hold_users_stream() const = 0;
  /// Makes the host wait, asleep.
  void wait() const;
};

/// An accelerator. Copies queue up on a stream of Relight's own, beside the user's. Any thread may
/// call it, but the user's stream is that of the calling thread. Failures are IoErrors.
class Device {
 public:
  /// The most that one copy moves, which bounds the device memory for packing strided views.
  static constexpr std::uint64_t largest_copy_bytes = 32 << 20;
  static constexpr std::uint64_t buffer_bytes = 2 << 20;

  struct Room {
    std::uint64_t free_bytes = 0;
    std::uint64_t total_bytes = 0;
  };
  struct Packing {
    const TensorView* tensor;
    Range positions;
    /// Where they go in the area.
    std::uint64_t offset;
  };

  virtual ~Device() = default;

  [[nodiscard]] virtual std::string model() const = 0;
  /// What a caching allocator keeps for the training is not free. Zeros if the device cannot tell.
  [[nodiscard]] virtual Room room() const = 0;
  /// Bytes on the device, which the view owns. Its `device` is not set.
  virtual TensorView allocate(std::uint64_t bytes) = 0;

  /// Orders later copies after all that the user's stream has been given. Throws UsageError while
  /// that stream is being captured into a graph.
  virtual void follow_users_stream() = 0;
  virtual std::unique_ptr<Mark> mark() = 0;
  /// Host memory that the device reaches without the host's help.
  virtual std::shared_ptr<char> allocate_pinned(std::size_t bytes) = 0;

  /// Queue copies between a tensor's positions and packed, pinned bytes.
  void download(const TensorView& tensor, Range positions, char* host);
  void upload(const TensorView& tensor, Range positions, char* host);
  /// Queues copies from tensors' positions to packed bytes of an area from `allocate`.
  void pack(std::span<const Packing> packings, const TensorView& area);
  /// Queues the sums of state/digest.hpp for contiguous rows, and their copy to pinned memory.
  virtual void sum_rows(const TensorView& rows, char* host) = 0;

  /// Pinned, of `buffer_bytes`, and reused: pinning is slow.
  std::shared_ptr<char> borrow_buffer();

 protected:
  /// `box` has explicit strides and the tensor's owner. It is contiguous or no larger than
  /// `largest_copy_bytes`.
  virtual void download_box(const TensorView& box, char* host) = 0;
  virtual void upload_box(const TensorView& box, char* host) = 0;
  /// Each box with its offset in the area.
  using PlacedBoxes = std::vector<std::pair<TensorView, std::uint64_t>>;
  virtual void pack_boxes(const PlacedBoxes& boxes, const TensorView& area) = 0;

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<char>> spare_buffers_;
};

using Devices = std::vector<std::shared_ptr<Device>>;

/// Unless it is null or there already.
void add_device(Devices& devices, const std::shared_ptr<Device>& device);

/// Copies between devices and ordinary memory through two pinned buffers, so that one fills while
/// the other is emptied, and small tensors share one wait.
class DeviceCopier {
 public:
  DeviceCopier() = default;
  /// Waits for what is under way, and delivers nothing.
  ~DeviceCopier();
  DeviceCopier(const DeviceCopier&) = delete;
  DeviceCopier& operator=(const DeviceCopier&) = delete;

  /// `packed` is filled by the time that `finish` returns.
  void copy_out(const TensorView& tensor, Range positions, char* packed);
  /// `packed` is free again at once.
  void copy_in(const TensorView& tensor, Range positions, const char* packed);
  void finish();

 private:
  struct Delivery {
    char* to;
    const char* from;
    std::size_t size;
  };
  struct Half {
    std::shared_ptr<char> pinned;
    std::size_t used = 0;
    std::vector<Delivery> deliveries;
    std::unique_ptr<Mark> mark;
  };

  char* take_room(const std::shared_ptr<Device>& device, std::size_t bytes);
  void switch_halves();

  std::shared_ptr<Device> device_;
  Half filling_;
  Half under_way_;
};

}  // namespace relight::detail
