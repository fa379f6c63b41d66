#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <torch/version.h>

#include <algorithm>
#include <mutex>

#include "base/text.hpp"
#include "relight/std_random.hpp"
#include "relight/torch/adapters.hpp"
#include "rng/process_generators.hpp"
#include "run/provenance.hpp"

namespace relight {
namespace {

/// Its state is the bytes that Python's `Generator.get_state()` gives.
class CpuGenerator final : public Generator {
 public:
  explicit CpuGenerator(at::Generator generator) : generator_(std::move(generator)) {}

  [[nodiscard]] Value state() const override {
    const std::scoped_lock lock(generator_.mutex());
    const at::Tensor state = generator_.get_state();
    const auto* bytes = state.const_data_ptr<std::uint8_t>();
    return Value::Bytes(bytes, bytes + state.numel());
  }

  void check_state(const Value& state) const override {
    try {
      CpuGenerator(at::detail::createCPUGenerator()).set_state(state);
    } catch (const c10::Error& error) {
      throw IncompatibleError(error.what_without_backtrace());
    }
  }

  void set_state(const Value& state) override {
    const at::Tensor bytes = at::empty({std::ssize(state.bytes())}, at::kByte);
    std::ranges::copy(state.bytes(), bytes.data_ptr<std::uint8_t>());
    const std::scoped_lock lock(generator_.mutex());
    generator_.set_state(bytes);
  }

  /// `manual_seed` keeps 32 bits, with which two of 10,000 ranks would share a stream in one run
  /// of a hundred. So all the words are set.
  void reseed(std::uint64_t seed) override {
    const std::scoped_lock lock(generator_.mutex());
    generator_.set_current_seed(seed);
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
};

}  // namespace

bool detail::register_torch() {
  register_library("torch", TORCH_VERSION);
  register_generator("torch_cpu",
                     std::make_shared<CpuGenerator>(at::detail::getDefaultCPUGenerator()));
  return true;
}

void Adapter<at::Generator>::declare(const at::Generator& generator, const Entry& entry) {
  if (!generator.defined()) throw UsageError("the generator is undefined");
  if (!generator.device().is_cpu()) {
    throw UsageError(detail::cat("the generator is for ", generator.device(), ", not the CPU"));
  }
  entry.track(std::make_shared<CpuGenerator>(generator));
}

}  // namespace relight
