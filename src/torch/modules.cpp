#include <torch/nn/module.h>

#include "relight/torch/adapters.hpp"
#include "state/base_weights.hpp"
#include "state/launch.hpp"
#include "state/names.hpp"
#include "state/walk.hpp"

namespace relight::detail {
namespace {

void declare_frozen(const torch::OrderedDict<std::string, at::Tensor>& parameters,
                    const Entry& entry) {
  Flags frozen{.name = "frozen", .meaning = "requires_grad"};
  for (const auto& item : parameters)
    (item->requires_grad() ? frozen.unset : frozen.set).push_back(item.key());
  for (const std::string& key : declare_flags(entry, std::move(frozen))) {
    entry.on_loaded([parameter = parameters[key], wanted = !parameters[key].requires_grad()] {
      parameter.set_requires_grad(wanted);
    });
  }
}

/// A whole model in evaluation mode is being validated, which says nothing about its training.
void declare_modes(const torch::nn::Module& module, const Entry& entry) {
  if (!module.is_training() && !wants_settings(entry)) return;
  const auto parts = module.named_modules("", /*include_self=*/false);
  Flags evaluating{.name = "evaluating"};
  for (const auto& item : parts) {
    (item.value()->is_training() ? evaluating.unset : evaluating.set).push_back(item.key());
  }
  for (const std::string& key : declare_flags(entry, std::move(evaluating))) {
    entry.on_loaded([part = parts[key], wanted = !parts[key]->is_training()] {
      // `train` goes down to the submodules, which have flags of their own.
      std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>> children;
      for (const auto& child : part->modules(false))
        children.emplace_back(child, child->is_training());
      part->train(wanted);
      for (const auto& [child, was_training] : children) child->train(was_training);
    });
  }
}

NamedTensors frozen_in(const torch::nn::Module& module) {
  NamedTensors frozen;
  for (const auto& item : module.named_parameters()) {
    if (item->defined() && !item->requires_grad()) frozen[item.key()] = view(item.value());
  }
  for (const auto& item : module.named_buffers()) {
    if (item->defined() && item->nbytes() >= BaseWeights::least_buffer_bytes)
      frozen[item.key()] = view(item.value());
  }
  return frozen;
}

/// Returns the hashes of the tensors that the file does not hold.
Value::Map declare_base(const torch::nn::Module& module, const Entry& entry, BaseWeights* base) {
  Walk& walk = Walk::of(entry);
  const Entry note = walk.companion(entry, record::notes)["$base"];
  if (!entry.loading()) {
    Value::Map same = base != nullptr && walk.sink().wants_tensors
                          ? base->unchanged(frozen_in(module))
                          : Value::Map();
    if (!same.empty()) static_cast<void>(note.exchange(same));
    return same;
  }
  const Value::Map saved = note.exchange({}).value_or(Value::Map()).map();
  Value::Map compared = saved;
  std::erase_if(compared, [&](auto& one) { return walk.sink().excludes(entry[one.first].name()); });
  NamedTensors live;
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& item : tensors) {
      if (compared.contains(item.key())) live[item.key()] = view(item.value());
    }
  }
  check_base(entry, compared, live);
  return saved;
}

}  // namespace

void declare_module(const torch::nn::Module& module, const Entry& entry, BaseWeights* base) {
  const Value::Map left_out = declare_base(module, entry, base);
  const auto declare = [&](const Entry& place, const std::string& key, const at::Tensor& tensor) {
    if (left_out.contains(key)) {
      Walk::of(entry).name_only(place[key], view(tensor));
    } else {
      place[key].track(tensor);
    }
  };
  const auto parameters = module.named_parameters();
  for (const auto& item : parameters) declare(entry.steady(), item.key(), item.value());
  // A load has no late copies, and should hear of tied buffers too.
  const Entry buffers = entry.loading() ? entry.steady() : entry;
  for (const auto& item : module.named_buffers()) declare(buffers, item.key(), item.value());
  declare_frozen(parameters, entry);
  declare_modes(module, entry);
  if (const auto* stateful = dynamic_cast<const Stateful*>(&module)) {
    entry.track(const_cast<Stateful&>(*stateful));
  }
  for (const auto& item : module.named_modules("", /*include_self=*/false)) {
    if (auto* stateful = dynamic_cast<Stateful*>(item.value().get()))
      entry[item.key()].track(*stateful);
  }
}

}  // namespace relight::detail

relight::Trainable::Trainable(const torch::nn::Module& module)
    : module_(&module), base_(std::make_shared<detail::BaseWeights>(detail::frozen_in(module))) {}
