#pragma once

#include <torch/torch.h>

#include "fixtures.hpp"
#include "relight/torch.hpp"

namespace relight::testing {

/// With dropout, a tied pair, and a layer that never gets a gradient.
struct Net : torch::nn::Module {
  explicit Net(std::uint64_t seed) {
    torch::manual_seed(seed);
    first = register_module("first", torch::nn::Linear(5, 7));
    second = register_module("second", torch::nn::Linear(7, 5));
    register_module("idle", torch::nn::Linear(2, 2));
    register_parameter("tied", first->weight);
  }

  torch::Tensor loss(double dropout = 0.2) {
    const torch::Tensor x = torch::linspace(-1, 1, 20).view({4, 5});
    return (second(torch::dropout(first(x).tanh(), dropout, true)) - x.sin()).square().mean();
  }

  std::vector<torch::Tensor> untied_parameters() {
    std::vector<torch::Tensor> all = parameters();
    all.erase(all.begin());
    return all;
  }

  torch::nn::Linear first{nullptr};
  torch::nn::Linear second{nullptr};
};

inline bool same_tensors(const std::vector<torch::Tensor>& a, const std::vector<torch::Tensor>& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) { return torch::equal(x, y); });
}

}  // namespace relight::testing
