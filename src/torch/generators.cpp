#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>

#include <ATen/ops/empty.h>
#include <torch/version.h>

#include <c10/core/DeviceGuard.h>
#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/text.hpp"
#include "relight/random.hpp"
#include "relight/torch/adapters.hpp"
#include "rng/process_generators.hpp"
#include "run/provenance.hpp"
#include "torch/conditions.hpp"
#include "torch/devices.hpp"

namespace relight {
namespace {

/// Its state is the bytes that Python's `Generator.get_state()` gives.
class TorchGenerator final : public Generator {
 public:
  /// CUDA's generators may create a context on the current device, so that is made `home`.
  explicit TorchGenerator(at::Generator generator, std::optional<c10::Device> home = std::nullopt)
      : generator_(std::move(generator)), home_(home) {}

  [[nodiscard]] Value state() const override {
    const c10::OptionalDeviceGuard at_home(home_);
    const std::scoped_lock lock(generator_.mutex());
    const at::Tensor state = generator_.get_state();
    const auto* bytes = state.const_data_ptr<std::uint8_t>();
    return Value::Bytes(bytes, bytes + state.numel());
  }

  void check_state(const Value& state) const override {
    try {
      const c10::OptionalDeviceGuard at_home(home_);
      TorchGenerator(generator_.clone()).set_state(state);
    } catch (const c10::Error& error) {
      throw IncompatibleError(error.what_without_backtrace());
    }
  }

  void set_state(const Value& state) override {
    const at::Tensor bytes = at::empty({std::ssize(state.bytes())}, at::kByte);
    std::ranges::copy(state.bytes(), bytes.data_ptr<std::uint8_t>());
    const c10::OptionalDeviceGuard at_home(home_);
    const std::scoped_lock lock(generator_.mutex());
    generator_.set_state(bytes);
  }

  /// `manual_seed` keeps 32 bits, with which two of 10,000 ranks would share a stream in one run
  /// of a hundred. So all the words are set.
  void reseed(std::uint64_t seed) override {
    const c10::OptionalDeviceGuard at_home(home_);
    const std::scoped_lock lock(generator_.mutex());
    generator_.set_current_seed(seed);
    // A device's generator takes all 64 bits, and goes back to offset 0.
    if (!generator_.device().is_cpu()) return;
    auto* cpu = generator_.get<at::CPUGeneratorImpl>();
    at::mt19937 engine = cpu->engine();
    at::mt19937_data_pod data = engine.data();
    detail::SpreadSeed{seed}.generate(data.state_.begin(), data.state_.end());
    engine.set_data(data);
    cpu->set_engine(engine);
  }

 private:
  /// A handle; its mutex is not const.
  mutable at::Generator generator_;
  std::optional<c10::Device> home_;
};

std::atomic<bool> tracks_all_devices = false;

std::shared_ptr<Generator> default_generator(c10::Device device, std::optional<c10::Device> home) {
  return std::make_shared<TorchGenerator>(at::globalContext().defaultGenerator(device), home);
}

/// They are named by their order on this rank, never by their number, so that they follow the
/// rank to other devices.
void declare_device_generators(const Entry& entry) {
  std::vector<c10::Device> devices = detail::own_devices(entry);
  for (const c10::Device device : devices) detail::refuse_graph_capture(device);
  const auto home = devices.empty() ? std::nullopt : std::optional(devices.front());
  if (tracks_all_devices) {
    std::vector<c10::Device> visible = detail::visible_devices();
    if (!devices.empty()) std::ranges::rotate(visible, std::ranges::find(visible, devices.front()));
    std::erase_if(visible,
                  [&](c10::Device device) { return std::ranges::count(devices, device) > 0; });
    devices.insert(devices.end(), visible.begin(), visible.end());
  }
  for (std::size_t i = 0; i < devices.size(); ++i) {
    entry[detail::cat("torch_device.", i)].track(default_generator(devices[i], home));
  }
}

/// All alike, so that it does not matter which one the rank gets.
void reseed_devices(std::uint64_t seed) {
  const std::optional<c10::Device> home = detail::device_in_use();
  for (const c10::Device device : detail::visible_devices())
    default_generator(device, home)->reseed(seed);
}

}  // namespace

void track_all_device_generators(bool all) { tracks_all_devices = all; }

at::Generator sample_generator(std::uint64_t seed, std::int64_t epoch, std::size_t index) {
  at::Generator generator = at::detail::createCPUGenerator();
  TorchGenerator(generator).reseed(sample_seed(seed, epoch, index));
  return generator;
}

bool detail::register_torch() {
  register_front_end({declare_device_generators, reseed_devices, detail::conditions_of_torch});
  register_library("torch", TORCH_VERSION);
  register_generator("torch_cpu",
                     std::make_shared<TorchGenerator>(at::detail::getDefaultCPUGenerator()));
  return true;
}

void Adapter<at::Generator>::declare(const at::Generator& generator, const Entry& entry) {
  if (!generator.defined()) throw UsageError("the generator is undefined");
  entry.track(std::make_shared<TorchGenerator>(generator, generator.device()));
}

}  // namespace relight
