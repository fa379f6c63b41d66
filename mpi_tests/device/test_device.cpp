#include "test_device.hpp"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/strides.h>
#include <sys/mman.h>
#include <torch/library.h>

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <random>
#include <span>

namespace relight::testing::test_device {
namespace {

constexpr auto type = c10::DeviceType::PrivateUse1;
constexpr c10::DeviceIndex device_count = 3;

std::recursive_mutex mutex;
using Lock = std::scoped_lock<std::recursive_mutex>;
std::atomic<bool> is_stalled = false;
std::atomic<bool> is_capturing = false;
std::atomic<bool> is_broken = false;
std::atomic<std::size_t> downloaded_bytes = 0;
std::atomic<std::size_t> free_bytes = 0;
std::atomic<bool> is_full = false;
std::size_t allocated_bytes = 0;
std::size_t peak_bytes = 0;
thread_local c10::DeviceIndex current_device = 0;
thread_local c10::StreamId current_stream = 0;

struct Queue {
  std::deque<std::function<void()>> work;
  std::size_t done = 0;

  [[nodiscard]] std::size_t end() const { return done + work.size(); }
  void run_to(std::size_t position) {
    const c10::InferenceMode whatever_the_caller_has;
    for (; done < position; ++done, work.pop_front()) work.front()();
  }
};
/// The default stream and the pool's, which all devices share.
auto& queues = *new std::array<Queue, 2>;

struct Event {
  Queue* queue;
  std::size_t position;
};

void enqueue(std::function<void()> work, bool wait) {
  const Lock lock(mutex);
  Queue& queue = queues.at(current_stream);
  queue.work.push_back(std::move(work));
  if (wait) queue.run_to(queue.end());
}

/// Device addresses lie in the first half, which faults. The bytes lie in the second.
constexpr std::size_t heap_bytes = std::size_t{1} << 33;
char* heap() {
  static char* const start = [] {
    void* both = ::mmap(nullptr, 2 * heap_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    TORCH_CHECK(both != MAP_FAILED && ::mprotect(both, heap_bytes, PROT_NONE) == 0);
    return static_cast<char*>(both);
  }();
  return start;
}

at::Tensor on_host(const at::Tensor& tensor) {
  if (tensor.is_cpu())
    return at::from_blob(
        tensor.data_ptr(), tensor.sizes(), tensor.strides(), [tensor](void*) {},
        tensor.scalar_type());
  return at::from_blob(static_cast<char*>(tensor.data_ptr()) + heap_bytes, tensor.sizes(),
                       tensor.strides(), tensor.scalar_type());
}

/// Never reuses memory, so queued work may outlive its tensors.
struct Allocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    const Lock lock(mutex);
    used().insert(current_device);
    TORCH_CHECK(!is_full, "out of memory");
    char* data = heap() + std::exchange(next, next + bytes + 64 - (bytes % 64));
    TORCH_CHECK(next <= heap_bytes, "out of memory");
    peak_bytes = std::max(peak_bytes, allocated_bytes += bytes);
    const auto release = [](void* size) {
      const Lock again(mutex);
      allocated_bytes -= *std::unique_ptr<std::size_t>(static_cast<std::size_t*>(size));
    };
    return {data, new std::size_t(bytes), release, {type, current_device}};
  }
  void copy_data(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) const override {
    TORCH_CHECK(false, "not needed");
  }
  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex /*device*/) override {
    return {free_bytes, heap_bytes};
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*device*/) override {
    return {};
  }
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {}
  void resetPeakStats(c10::DeviceIndex /*device*/) override {}

  std::size_t next = 0;
} allocator;

struct Runtime final : c10::impl::DeviceGuardImplInterface {
  [[nodiscard]] c10::DeviceType type() const override { return test_device::type; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override { return device_count; }
  [[nodiscard]] c10::Device getDevice() const override { return {type(), current_device}; }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_device = device.index();
  }
  void setDevice(c10::Device device) const override {
    const Lock lock(mutex);
    used().insert(current_device = device.index());
  }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  [[nodiscard]] c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, current_stream);
  }
  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device device,
                                                    bool /*urgent*/) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, 1);
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const override {
    return c10::Stream(c10::Stream::UNSAFE, stream.device(),
                       std::exchange(current_stream, stream.id()));
  }
  [[nodiscard]] bool queryStream(const c10::Stream& stream) const override {
    const Lock lock(mutex);
    return queues.at(stream.id()).work.empty();
  }
  // Older releases have no such function, and are asked through the generator.
  // NOLINTNEXTLINE(modernize-use-override, clang-diagnostic-inconsistent-missing-override)
  [[nodiscard]] bool isStreamCapturing(const c10::Stream& /*stream*/) const { return is_capturing; }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    const Lock lock(mutex);
    *event = new Event{&queues.at(stream.id()), queues.at(stream.id()).end()};
  }
  /// As LibTorch's does, it sets the device back to the thread's, which gives that one a context.
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    setDevice(getDevice());
    delete static_cast<Event*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    const Lock lock(mutex);
    queues.at(stream.id()).work.emplace_back([at = *static_cast<Event*>(event)] {
      at.queue->run_to(at.position);
    });
  }
  bool queryEvent(void* event) const override {
    const Lock lock(mutex);
    const Event& at = *static_cast<Event*>(event);
    if (!is_stalled) at.queue->run_to(at.position);
    return at.queue->done >= at.position;
  }
};

/// A seed and an offset, as CUDA's is.
struct Philox final : c10::GeneratorImpl {
  explicit Philox(c10::DeviceIndex index)
      : GeneratorImpl({type, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(std::uint64_t seed) override { numbers = {seed, 0}; }
  void set_offset(std::uint64_t offset) override { numbers[1] = offset; }
  [[nodiscard]] std::uint64_t get_offset() const override {
    TORCH_CHECK(!is_capturing);
    return numbers[1];
  }
  [[nodiscard]] std::uint64_t current_seed() const override { return numbers[0]; }
  std::uint64_t seed() override { return numbers[0]; }
  void set_state(const c10::TensorImpl& state) override {
    TORCH_CHECK(state.numel() == sizeof numbers, "the state has the wrong size");
    std::memcpy(numbers.data(), state.data(), sizeof numbers);
  }
  [[nodiscard]] c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::Tensor state = at::empty({sizeof numbers}, at::kByte);
    std::memcpy(state.data_ptr(), numbers.data(), sizeof numbers);
    return state.getIntrusivePtr();
  }
  [[nodiscard]] Philox* clone_impl() const override {
    auto* copy = new Philox(device().index());
    copy->numbers = numbers;
    return copy;
  }

  std::array<std::uint64_t, 2> numbers{};
};

struct Hooks final : at::PrivateUse1HooksInterface {
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex index) const override {
    return used().contains(index);
  }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override {
    return c10::GetCPUAllocator();
  }
  [[nodiscard]] const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return generators.at(index);
  }

  std::array<at::Generator, device_count> generators = {
      at::make_generator<Philox>(0), at::make_generator<Philox>(1), at::make_generator<Philox>(2)};
};

at::Tensor empty_strided(c10::IntArrayRef shape, c10::IntArrayRef strides,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                         std::optional<at::Device> device, std::optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard current(device);
  return at::detail::empty_strided_generic(shape, strides, &allocator,
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           dtype.value_or(at::kFloat));
}

at::Tensor empty(c10::IntArrayRef shape, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> layout, std::optional<at::Device> device,
                 std::optional<bool> pinned, std::optional<at::MemoryFormat> /*format*/) {
  return empty_strided(shape, c10::contiguous_strides(shape), dtype, layout, device, pinned);
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  TORCH_CHECK(!is_broken, "the device has fallen off the bus");
  const std::size_t downloaded = to.is_cpu() ? to.nbytes() : 0;
  enqueue(
      [source = on_host(from), target = on_host(to), downloaded] {
        target.copy_(source);
        downloaded_bytes += downloaded;
      },
      !non_blocking && (from.is_cpu() || to.is_cpu()));
  return to;
}

at::Tensor& fill(at::Tensor& tensor, const at::Scalar& number) {
  enqueue([target = on_host(tensor), number] { target.fill_(number); }, false);
  return tensor;
}

at::Tensor& multiply(const at::Tensor& left, const at::Tensor& right, at::Tensor& out) {
  enqueue([a = on_host(left), b = on_host(right),
           to = on_host(out)]() mutable { at::mul_out(to, a, b); },
          false);
  return out;
}

at::Tensor& sum(const at::Tensor& tensor, at::OptionalIntArrayRef dimensions, bool /*keep*/,
                std::optional<at::ScalarType> /*dtype*/, at::Tensor& out) {
  enqueue([from = on_host(tensor), along = dimensions.value().vec(),
           to = on_host(out)]() mutable { at::sum_out(to, from, along); },
          false);
  return out;
}

at::Tensor& zero(at::Tensor& tensor) { return fill(tensor, 0); }

at::Tensor& uniform(
    at::Tensor& tensor, double low, double high,
    std::optional<at::Generator> given) {  // NOLINT(performance-unnecessary-value-param)
  auto& numbers =
      given.value_or(at::globalContext().defaultGenerator(tensor.device())).get<Philox>()->numbers;
  const at::Tensor drawn = at::empty(tensor.sizes());
  for (float& number : std::span(drawn.data_ptr<float>(), drawn.numel())) {
    std::mt19937_64 engine(numbers[0] + (0x9e3779b97f4a7c15 * numbers[1]++));
    number = static_cast<float>(std::uniform_real_distribution(low, high)(engine));
  }
  return tensor.copy_(drawn);
}

}  // namespace

void install() {
  static const Runtime runtime;
  static const c10::impl::DeviceGuardImplRegistrar registrar(type, &runtime);
  c10::register_privateuse1_backend("test");
  c10::SetAllocator(type, &allocator);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  static torch::Library operators(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1,
                                  __FILE__, __LINE__);
  operators.impl("empty.memory_format", empty)
      .impl("empty_strided", empty_strided)
      .impl("_copy_from", copy_from);
  operators.impl("as_strided", at::native::as_strided_tensorimpl).impl("view", at::native::view);
  operators.impl("fill_.Scalar", fill).impl("zero_", zero).impl("uniform_", uniform);
  operators.impl("mul.out", multiply).impl("sum.IntList_out", sum);
}

std::set<int>& used() {
  static std::set<int> devices;
  return devices;
}

void stall(bool stalled) { is_stalled = stalled; }
void set_capturing(bool capturing) { is_capturing = capturing; }
void set_broken(bool broken) { is_broken = broken; }

void set_room(Room room) {
  free_bytes = room == Room::little ? heap_bytes / 32 : heap_bytes;
  is_full = room == Room::gone;
}

std::size_t take_downloaded_bytes() { return downloaded_bytes.exchange(0); }

std::size_t take_peak_bytes() {
  const Lock lock(mutex);
  return std::exchange(peak_bytes, allocated_bytes);
}

}  // namespace relight::testing::test_device
