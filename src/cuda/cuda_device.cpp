#include <map>

#include "cuda/calls.hpp"
#include "cuda/kernels.hpp"
#include "relight/cuda.hpp"
#include "state/declared.hpp"
#include "state/device.hpp"
#include "state/digest.hpp"

namespace relight::cuda {
namespace {

/// For what is given back on any thread. With no device current, CUDA would start device 0.
template <class Free>
auto freeing_on(int ordinal, Free free, const char* call) {
  return [=](auto* thing) {
    try {
      const OnDevice current(ordinal);
      warn_of(free(thing), call);
    } catch (const IoError&) {
      return;  // the runtime has shut down
    }
  };
}

class Event final : public detail::Mark {
 public:
  /// Records it on one stream, so that the other can wait for it.
  Event(int ordinal, cudaStream_t recorded, cudaStream_t held) : ordinal_(ordinal), held_(held) {
    const OnDevice current(ordinal_);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
    event_ = {event, freeing_on(ordinal_, cudaEventDestroy, "cudaEventDestroy")};
    check(cudaEventRecord(event, recorded), "cudaEventRecord");
  }

  [[nodiscard]] bool is_reached() const override {
    const OnDevice current(ordinal_);
    const cudaError_t code = cudaEventQuery(event_.get());
    if (code != cudaErrorNotReady) check(code, "cudaEventQuery");
    return code == cudaSuccess;
  }

  void hold_users_stream() const override {
    const OnDevice current(ordinal_);
    check(cudaStreamWaitEvent(held_, event_.get(), 0), "cudaStreamWaitEvent");
  }

 private:
  int ordinal_;
  cudaStream_t held_;
  std::shared_ptr<CUevent_st> event_;
};

BoxLayout layout_of(const TensorView& box) {
  static_assert(BoxLayout::most_dimensions == detail::most_dimensions);
  BoxLayout layout{static_cast<int>(box.shape.size()), static_cast<int>(element_bytes(box.dtype)),
                   static_cast<std::int64_t>(detail::element_count(box.shape))};
  std::ranges::copy(box.shape, layout.extents);
  std::ranges::copy(box.strides, layout.strides);
  return layout;
}

/// One device as one of the user's streams sees it. It lives as long as the process.
class CudaDevice final : public detail::Device {
 public:
  CudaDevice(int ordinal, cudaStream_t users) : ordinal_(ordinal), users_(users) {
    const OnDevice current(ordinal_);
    check(cudaStreamCreateWithFlags(&side_, cudaStreamNonBlocking), "cudaStreamCreate");
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, ordinal_), "cudaGetDeviceProperties");
    model_ = properties.name;
  }

  [[nodiscard]] std::string model() const override { return model_; }

  void follow_users_stream() override {
    const OnDevice current(ordinal_);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(users_, &status), "cudaStreamIsCapturing");
    if (status != cudaStreamCaptureStatusNone)
      throw UsageError("the stream is being captured into a graph, so its work has not run");
    Event(ordinal_, users_, side_).hold_users_stream();
  }

  std::unique_ptr<detail::Mark> mark() override {
    return std::make_unique<Event>(ordinal_, side_, users_);
  }

  std::shared_ptr<char> allocate_pinned(std::size_t bytes) override {
    const OnDevice current(ordinal_);
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "cudaHostAlloc");
    return {static_cast<char*>(memory), freeing_on(ordinal_, cudaFreeHost, "cudaFreeHost")};
  }

  [[nodiscard]] Room room() const override {
    const OnDevice current(ordinal_);
    Room room;
    check(cudaMemGetInfo(&room.free_bytes, &room.total_bytes), "cudaMemGetInfo");
    return room;
  }

  TensorView allocate(std::uint64_t bytes) override {
    const OnDevice current(ordinal_);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "cudaMalloc");
    return {memory,
            DType::uint8,
            {static_cast<std::int64_t>(bytes)},
            {1},
            {memory, freeing_on(ordinal_, cudaFree, "cudaFree")}};
  }

  void sum_rows(const TensorView& rows, char* host) override {
    const OnDevice current(ordinal_);
    const std::scoped_lock lock(scratch_mutex_);
    const auto keys = detail::digest_keys();
    if (!keys_) {
      TensorView memory = allocate(keys.size_bytes());
      check(cudaMemcpyAsync(memory.data, keys.data(), keys.size_bytes(), cudaMemcpyDefault, side_),
            "cudaMemcpyAsync");
      keys_ = std::move(memory.owner);
    }
    const RowSums sums{static_cast<const std::int32_t*>(rows.data),
                       static_cast<const std::uint64_t*>(keys_.get()), rows.shape[0],
                       rows.shape[1]};
    check(queue_row_sums(sums, static_cast<std::uint64_t*>(scratch()), side_),
          "the summing kernel");
    check(cudaMemcpyAsync(host, scratch(),
                          static_cast<std::size_t>(sums.rows) * sizeof(std::uint64_t),
                          cudaMemcpyDefault, side_),
          "cudaMemcpyAsync");
  }

 private:
  void download_box(const TensorView& box, char* host) override { copy(box, host, false); }
  void upload_box(const TensorView& box, char* host) override { copy(box, host, true); }

  void pack_boxes(const PlacedBoxes& boxes, const TensorView& area) override {
    const OnDevice current(ordinal_);
    for (const auto& [box, offset] : boxes) {
      char* packed = static_cast<char*>(area.data) + offset;
      if (detail::Strided::in_memory(box).contiguous()) {
        check(cudaMemcpyAsync(packed, box.data, detail::byte_count(box.dtype, box.shape),
                              cudaMemcpyDefault, side_),
              "cudaMemcpyAsync");
      } else {
        check(queue_packing(layout_of(box), static_cast<char*>(box.data), packed, false, side_),
              "the packing kernel");
      }
    }
  }

  void* scratch() {
    if (!scratch_) scratch_ = allocate(largest_copy_bytes).owner;
    return scratch_.get();
  }

  void copy(const TensorView& box, char* host, bool up) {
    const OnDevice current(ordinal_);
    // The stream keeps the scratch memory's users apart, as long as each queues its pair together.
    const std::scoped_lock lock(scratch_mutex_);
    const bool strided = !detail::Strided::in_memory(box).contiguous();
    char* packed = static_cast<char*>(strided ? scratch() : box.data);
    const auto pack = [&] {
      check(queue_packing(layout_of(box), static_cast<char*>(box.data), packed, up, side_),
            "the packing kernel");
    };
    if (strided && !up) pack();
    check(cudaMemcpyAsync(up ? packed : host, up ? host : packed,
                          detail::byte_count(box.dtype, box.shape), cudaMemcpyDefault, side_),
          "cudaMemcpyAsync");
    if (strided && up) pack();
  }

  int ordinal_;
  cudaStream_t users_;
  std::string model_;
  cudaStream_t side_ = nullptr;
  std::mutex scratch_mutex_;
  std::shared_ptr<void> scratch_;
  std::shared_ptr<void> keys_;
};

}  // namespace

TensorView view(void* data, DType dtype, Shape shape, Shape strides, cudaStream_t stream) {
  TensorView tensor = detail::checked({data, dtype, std::move(shape), std::move(strides)});
  if (detail::element_count(tensor.shape) == 0) return tensor;
  const int ordinal = ordinal_of(data);

  static std::mutex mutex;
  // Never destroyed: the runtime may have shut down by then.
  static auto& known = *new std::map<std::pair<int, cudaStream_t>, std::shared_ptr<detail::Device>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<detail::Device>& device = known[{ordinal, stream}];
  if (!device) device = std::make_shared<CudaDevice>(ordinal, stream);
  tensor.device = device;
  return tensor;
}

}  // namespace relight::cuda
