#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <concepts>
#include <typeinfo>
#include <vector>

#include "relight/entry.hpp"

// Declared here to spare the minute that their headers would add to a build.
namespace torch::nn {
class Module;
template <class Contained>
class ModuleHolder;
}  // namespace torch::nn

namespace torch::optim {
class LRScheduler;
class Optimizer;
class ReduceLROnPlateauScheduler;
}  // namespace torch::optim

// Makes LibTorch's objects trackable, and its default generators process-wide ones.
namespace relight {

/// Views the tensor's own memory and keeps it alive, as a Shard needs it. It throws UsageError
/// unless the tensor is dense and its bytes are its values.
TensorView view(const at::Tensor& tensor);

/// Makes every State track the default generators of all visible devices, and not only of those
/// that hold its tensors.
void track_all_device_generators(bool all = true);

/// Returns a generator for one sample's augmentation, seeded by `sample_seed`.
at::Generator sample_generator(std::uint64_t seed, std::int64_t epoch, std::size_t index);

/// Track this to save the gradients of tracked parameters in the middle of an accumulation, as in
/// `track("gradients", relight::Gradients{model->parameters()})`. They are per rank by default.
struct Gradients {
  std::vector<at::Tensor> parameters;
};

namespace detail {
class BaseWeights;
bool register_torch();
inline const bool torch_is_registered = register_torch();

void declare_module(const torch::nn::Module& module, const Entry& entry,
                    BaseWeights* base = nullptr);
void declare_optimizer(torch::optim::Optimizer& optimizer, const std::type_info& tracked_as,
                       const Entry& entry);
void declare_scheduler(torch::optim::LRScheduler& scheduler, const Entry& entry);

/// A class that is a Stateful too says for itself what it holds.
template <class T, class Base>
concept TorchKind = std::derived_from<T, Base> && !std::derived_from<T, Stateful>;
}  // namespace detail

/// Track this in the place of a module that is being fine-tuned, as in
/// `track("model", relight::Trainable(*model))`. A parameter that is frozen now, and a buffer of
/// 1 MiB or more, is stored as a hash for as long as its bytes stay the same. A load, also into the
/// bare module, names those that the module then does not have. The module must outlive this.
class Trainable {
 public:
  explicit Trainable(const torch::nn::Module& module);

 private:
  friend struct Adapter<Trainable>;
  const torch::nn::Module* module_;
  std::shared_ptr<detail::BaseWeights> base_;
};

template <>
struct Adapter<Trainable> {
  static constexpr bool is_handle = true;
  static void declare(const Trainable& part, const Entry& entry) {
    detail::declare_module(*part.module_, entry, part.base_.get());
  }
};

/// A tensor is loaded in place. An undefined variable saves nothing, and a load allocates it on the
/// CPU.
template <>
struct Adapter<at::Tensor> {
  static constexpr bool is_handle = true;
  static void declare(const at::Tensor& tensor, const Entry& entry);
  static void declare(at::Tensor& variable, const Entry& entry);
};

template <>
struct Adapter<at::Generator> {
  static constexpr bool is_handle = true;
  static void declare(const at::Generator& generator, const Entry& entry);
};

template <>
struct Adapter<Gradients> {
  static constexpr bool is_handle = true;
  static void declare(const Gradients& gradients, const Entry& entry);
};

/// A module holds its parameters and buffers, under the names that it gives them. A module or
/// submodule that is a Stateful too declares whatever else it holds.
template <class T>
  requires std::derived_from<T, Stateful> && std::derived_from<T, torch::nn::Module>
struct Adapter<T> {
  static void declare(const T& module, const Entry& entry) {
    detail::declare_module(module, entry);
  }
};
template <detail::TorchKind<torch::nn::Module> T>
struct Adapter<T> {
  static void declare(const T& module, const Entry& entry) {
    detail::declare_module(module, entry);
  }
};

template <class T>
  requires std::derived_from<T, torch::nn::ModuleHolder<typename T::ContainedType>>
struct Adapter<T> {
  static constexpr bool is_handle = true;
  static void declare(const T& holder, const Entry& entry) {
    if (holder.is_empty()) detail::throw_null_pointer();
    entry.track(holder.ptr());
  }
};

/// The optimizer is SGD, Adam, AdamW, RMSprop, Adagrad or LBFGS, and its options are saved with it.
/// State is keyed by the names of the parameters, so they must be tracked too. An optimizer over
/// slices of them is sharded. A class derived from one may hold more, and is refused unless it is
/// cast to its base.
template <detail::TorchKind<torch::optim::Optimizer> T>
struct Adapter<T> {
  static void declare(T& optimizer, const Entry& entry) {
    detail::declare_optimizer(optimizer, typeid(T), entry);
  }
};

/// A scheduler holds its step count and no more, so one with other state must be a Stateful. The
/// learning rates are the optimizer's.
template <detail::TorchKind<torch::optim::LRScheduler> T>
struct Adapter<T> {
  static void declare(T& scheduler, const Entry& entry) {
    detail::declare_scheduler(scheduler, entry);
  }
};

template <std::derived_from<torch::optim::ReduceLROnPlateauScheduler> T>
struct Adapter<T> {
  static_assert(sizeof(T) == 0, "its state is private: use relight::PlateauScheduler");
};

}  // namespace relight
