#include <torch/nn/module.h>

#include "relight/torch/adapters.hpp"

namespace relight::detail {

void declare_module(const torch::nn::Module& module, const Entry& entry) {
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& item : tensors) entry[item.key()].track(item.value());
  }
}

}  // namespace relight::detail
