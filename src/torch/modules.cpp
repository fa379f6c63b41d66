#include <torch/nn/module.h>

#include "relight/torch/adapters.hpp"
#include "state/launch.hpp"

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

}  // namespace

void declare_module(const torch::nn::Module& module, const Entry& entry) {
  const auto parameters = module.named_parameters();
  for (const auto& item : parameters) entry[item.key()].steady().track(item.value());
  // A load has no late copies, and should hear of tied buffers too.
  const Entry buffers = entry.loading() ? entry.steady() : entry;
  for (const auto& item : module.named_buffers()) buffers[item.key()].track(item.value());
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
