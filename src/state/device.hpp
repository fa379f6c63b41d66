#pragma once

#include <memory>
#include <mutex>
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

  virtual ~Device() = default;

  [[nodiscard]] virtual std::string model() const = 0;

  /// Orders later copies after all that the user's stream has been given. Throws UsageError while
  /// that stream is being captured into a graph.
  virtual void follow_users_stream() = 0;
  virtual std::unique_ptr<Mark> mark() = 0;
  /// Host memory that the device reaches without the host's help.
  virtual std::shared_ptr<char> allocate_pinned(std::size_t bytes) = 0;

  /// Queue copies between a tensor's positions and packed, pinned bytes.
  void download(const TensorView& tensor, Range positions, char* host);
  void upload(const TensorView& tensor, Range positions, char* host);

  /// Pinned, of `buffer_bytes`, and reused: pinning is slow.
  std::shared_ptr<char> borrow_buffer();

 protected:
  /// `box` has explicit strides and the tensor's owner. It is contiguous or no larger than
  /// `largest_copy_bytes`.
  virtual void download_box(const TensorView& box, char* host) = 0;
  virtual void upload_box(const TensorView& box, char* host) = 0;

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
