#include <torch/nn/module.h>

#include "relight/torch/adapters.hpp"

namespace relight::detail {

void declare_module(const torch::nn::Module& module, const Entry& entry) {
  for (const auto& item : module.named_parameters()) entry[item.key()].steady().track(item.value());
  for (const auto& item : module.named_buffers()) entry[item.key()].track(item.value());
  if (const auto* stateful = dynamic_cast<const Stateful*>(&module)) {
    entry.track(const_cast<Stateful&>(*stateful));
  }
  for (const auto& item : module.named_modules("", /*include_self=*/false)) {
    if (auto* stateful = dynamic_cast<Stateful*>(item.value().get()))
      entry[item.key()].track(*stateful);
  }
}

}  // namespace relight::detail
