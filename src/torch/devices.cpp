#include "torch/devices.hpp"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/sum.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <torch/version.h>

#include <unordered_map>

#include "base/log.hpp"
#include "base/text.hpp"
#include "state/digest.hpp"
#include "state/tensor_bytes.hpp"
#include "state/walk.hpp"
#include "torch/cuda_driver.hpp"

namespace relight::detail {
namespace {

c10::impl::VirtualGuardImpl runtime_of(c10::Device device) { return {device.type()}; }
c10::Stream users_stream(c10::Device device) { return runtime_of(device).getStream(device); }

/// Runs `work` with the device current. A new thread would else create a context on device 0.
template <class Work>
auto on_device(c10::Device device, const Work& work) {
  try {
    const c10::DeviceGuard current(device);
    return work();
  } catch (const c10::Error& error) {
    throw IoError(cat(device, " failed: ", error.what_without_backtrace()));
  }
}

/// As `on_device`, for destructors.
void release_on(c10::Device device, const std::function<void()>& release) {
  try {
    on_device(device, release);
  } catch (const IoError& error) {
    log_warning(error.what());
  }
}

/// A ROCm build calls its GPUs CUDA's too, but has no such driver.
bool has_cuda_driver(c10::Device device) { return device.is_cuda() && !at::Context::hasROCM(); }

template <class Stream>
bool is_capturing(const Stream& stream) {
  if constexpr (requires { stream.is_capturing(); }) {
    return stream.is_capturing();
  } else {
    // Older releases tell only by refusing this.
    try {
      at::globalContext().defaultGenerator(stream.device()).get_offset();
      return false;
    } catch (const c10::Error&) {
      return true;
    }
  }
}

class TorchMark final : public Mark {
 public:
  explicit TorchMark(c10::Stream stream) : device_(stream.device()), event_(device_.type()) {
    event_.record(stream);
  }
  ~TorchMark() override {
    release_on(device_, [&] { const c10::Event destroyed = std::move(event_); });
  }
  TorchMark(const TorchMark&) = delete;
  TorchMark& operator=(const TorchMark&) = delete;

  [[nodiscard]] bool is_reached() const override {
    return on_device(device_, [&] { return event_.query(); });
  }
  void hold_users_stream() const override {
    on_device(device_, [&] { event_.block(users_stream(device_)); });
  }

 private:
  c10::Device device_;
  c10::Event event_;
};

class TorchDevice final : public Device {
 public:
  explicit TorchDevice(c10::Device device) : device_(device) {}

  [[nodiscard]] c10::Device device() const { return device_; }

  [[nodiscard]] std::string model() const override {
    return has_cuda_driver(device_) ? cuda_device_name(device_.index())
                                    : c10::DeviceTypeName(device_.type(), /*lower_case=*/true);
  }

  void follow_users_stream() override {
    refuse_graph_capture(device_);
    on_device(device_, [&] {
      c10::Event event(device_.type());
      event.record(users_stream(device_));
      event.block(side_stream());
    });
  }

  std::unique_ptr<Mark> mark() override {
    return on_device(device_, [&] { return std::make_unique<TorchMark>(side_stream()); });
  }

  std::shared_ptr<char> allocate_pinned(std::size_t bytes) override {
    return on_device(device_, [&]() -> std::shared_ptr<char> {
      // Any call into the runtime gives this thread its context.
      side_stream().query();
      if (has_cuda_driver(device_)) {
        return {allocate_cuda_pinned(bytes), [this](char* pinned) {
                  release_on(device_, [&] {
                    side_stream().query();
                    free_cuda_pinned(pinned);
                  });
                }};
      }
      c10::Allocator* allocator = at::globalContext().getPinnedMemoryAllocator(device_.type());
      const auto memory = std::make_shared<c10::DataPtr>(allocator->allocate(bytes));
      return {memory, static_cast<char*>(memory->get())};
    });
  }

  [[nodiscard]] Room room() const override {
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 210
    return on_device(device_, [&] {
      const auto [free, total] =
          at::getDeviceAllocator(device_.type())->getMemoryInfo(device_.index());
      return Room{free, total};
    });
#else
    return {};
#endif
  }

  TensorView allocate(std::uint64_t bytes) override {
    const Shape shape{static_cast<std::int64_t>(bytes)};
    std::shared_ptr<at::Tensor> memory;
    // The allocator keeps each stream's memory apart, so this takes none that the training reuses.
    on_side_stream([&] {
      memory = std::make_shared<at::Tensor>(at::empty(shape, at::device(device_).dtype(at::kByte)));
    });
    return {memory->data_ptr(), DType::uint8, shape, {1}, memory};
  }

  void sum_rows(const TensorView& rows, char* host) override {
    const at::TensorOptions wide = at::device(device_).dtype(at::kLong);
    on_side_stream([&] {
      std::call_once(has_keys_, [&] {
        std::vector<std::uint64_t> keys(digest_keys().begin(), digest_keys().end());
        keys_ = at::empty({digest_row_words}, wide)
                    .copy_(at::from_blob(keys.data(), {digest_row_words}, at::kLong));
      });
      at::Tensor products = at::empty(rows.shape, wide);
      at::Tensor sums = at::empty({rows.shape[0]}, wide);
      at::sum_out(sums, at::mul_out(products, alias_of(rows), keys_), at::IntArrayRef{1});
      at::from_blob(host, {rows.shape[0]}, at::kLong).copy_(sums, /*non_blocking=*/true);
    });
  }

 private:
  void pack_boxes(const PlacedBoxes& boxes, const TensorView& area) override {
    on_side_stream([&] {
      for (const auto& [box, offset] : boxes)
        alias_of(part_of(area, offset, box.dtype, box.shape)).copy_(alias_of(box));
    });
  }

  void download_box(const TensorView& box, char* host) override {
    copy(box, host, [](const at::Tensor& own, const at::Tensor& packed) {
      packed.copy_(own.contiguous(), /*non_blocking=*/true);
    });
  }

  void upload_box(const TensorView& box, char* host) override {
    copy(box, host, [](at::Tensor own, at::Tensor packed) {
      if (!own.is_contiguous())
        packed = at::empty(own.sizes(), own.options()).copy_(packed, /*non_blocking=*/true);
      // LibTorch will not write to an expanded view.
      for (std::int64_t d = 0; d < own.dim(); ++d) {
        if (own.stride(d) != 0) continue;
        own = own.narrow(d, 0, 1);
        packed = packed.narrow(d, 0, 1);
      }
      own.copy_(packed, /*non_blocking=*/true);
    });
  }

  /// A tensor of our own, so that the user's keeps its version. Its type has only the width of the
  /// real one, for which there may be no kernel.
  [[nodiscard]] at::Tensor alias_of(const TensorView& box) const {
    constexpr std::array by_width = {at::kByte, at::kShort, at::kInt, at::kLong,
                                     at::kComplexDouble};
    const auto width = static_cast<std::size_t>(std::countr_zero(element_bytes(box.dtype)));
    return at::for_blob(box.data, box.shape)
        .strides(box.strides)
        .options(at::device(device_).dtype(by_width.at(width)))
        .target_device(device_)
        .make_tensor();
  }

  template <class Queue>
  void copy(const TensorView& box, char* host, Queue queue) {
    on_side_stream([&] {
      const at::Tensor own = alias_of(box);
      queue(own, at::from_blob(host, box.shape, own.scalar_type()));
    });
  }

  void on_side_stream(const std::function<void()>& work) {
    on_device(device_, [&] {
      const c10::InferenceMode no_autograd;
      const c10::StreamGuard on_side(side_stream());
      work();
    });
  }

  c10::Stream side_stream() {
    // From the pool that users seldom draw on. One that shared it would only be slowed.
    std::call_once(has_side_stream_, [&] {
      side_stream_ = runtime_of(device_).getStreamFromGlobalPool(device_, /*isHighPriority=*/true);
    });
    return side_stream_;
  }

  c10::Device device_;
  std::once_flag has_keys_;
  at::Tensor keys_;
  std::once_flag has_side_stream_;
  c10::Stream side_stream_{c10::Stream::DEFAULT, device_};
};

}  // namespace

std::shared_ptr<Device> device_for(c10::Device device) {
  if (device.is_meta() || !c10::impl::hasDeviceGuardImpl(device.type())) {
    throw UsageError(cat("tensors on ", device, " cannot be stored"));
  }
  static std::mutex mutex;
  // Never destroyed: the device's runtime may have shut down by then.
  static auto& known = *new std::unordered_map<c10::Device, std::shared_ptr<Device>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Device>& found = known[device];
  if (!found) found = std::make_shared<TorchDevice>(device);
  return found;
}

void refuse_graph_capture(c10::Device device) {
  if (on_device(device, [&] { return is_capturing(users_stream(device)); })) {
    throw UsageError(cat("a graph is being captured on ", device,
                         ", so its tensors and its generator are not what they seem"));
  }
}

std::vector<c10::Device> visible_devices() {
  std::vector<c10::Device> devices;
  if (const std::optional<c10::DeviceType> type = at::getAccelerator()) {
    const c10::DeviceIndex count = c10::impl::VirtualGuardImpl(*type).deviceCount();
    for (c10::DeviceIndex index = 0; index < count; ++index) devices.emplace_back(*type, index);
  }
  return devices;
}

std::vector<c10::Device> own_devices(const Entry& entry) {
  std::vector<c10::Device> devices;
  for (const std::shared_ptr<Device>& device : Walk::of(entry).sink().devices) {
    if (const auto* ours = dynamic_cast<const TorchDevice*>(device.get()))
      devices.push_back(ours->device());
  }
  if (const auto in_use = devices.empty() ? device_in_use() : std::nullopt)
    devices.push_back(*in_use);
  return devices;
}

std::optional<c10::Device> device_in_use() {
  std::vector<c10::Device> devices = visible_devices();
  if (devices.empty()) return std::nullopt;
  devices.insert(devices.begin(), runtime_of(devices.front()).getDevice());
  const auto& hooks = at::globalContext().getAcceleratorHooksInterface(devices.front().type());
  const auto found = std::ranges::find_if(
      devices, [&](c10::Device device) { return hooks.hasPrimaryContext(device.index()); });
  return found != devices.end() ? std::optional(*found) : std::nullopt;
}

}  // namespace relight::detail
