#pragma once

#include <torch/torch.h>

// An ordinary LibTorch model. Nothing in it knows about checkpoints.

struct GptSize {
  std::int64_t context;
  std::int64_t width;
  std::int64_t heads;
  std::int64_t layers;
  double dropout;
};

class Block : public torch::nn::Module {
 public:
  explicit Block(const GptSize& size)
      : heads_(size.heads),
        attn_norm_(register_module("attn_norm", norm(size))),
        attn_(register_module("attn", torch::nn::Linear(size.width, 3 * size.width))),
        attn_out_(register_module("attn_out", torch::nn::Linear(size.width, size.width))),
        mlp_norm_(register_module("mlp_norm", norm(size))),
        mlp_in_(register_module("mlp_in", torch::nn::Linear(size.width, 4 * size.width))),
        mlp_out_(register_module("mlp_out", torch::nn::Linear(4 * size.width, size.width))),
        dropout_(register_module("dropout", torch::nn::Dropout(size.dropout))) {}

  static torch::nn::LayerNorm norm(const GptSize& size) {
    return torch::nn::LayerNorm(torch::nn::LayerNormOptions({size.width}));
  }

  torch::Tensor forward(torch::Tensor x) {
    const torch::Tensor qkv =
        attn_(attn_norm_(x)).view({x.size(0), x.size(1), 3, heads_, -1}).permute({2, 0, 3, 1, 4});
    const torch::Tensor attended =
        torch::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, /*is_causal=*/true);
    x = x + dropout_(attn_out_(attended.transpose(1, 2).reshape(x.sizes())));
    return x + dropout_(mlp_out_(torch::gelu(mlp_in_(mlp_norm_(x)))));
  }

 private:
  std::int64_t heads_;
  torch::nn::LayerNorm attn_norm_;
  torch::nn::Linear attn_;
  torch::nn::Linear attn_out_;
  torch::nn::LayerNorm mlp_norm_;
  torch::nn::Linear mlp_in_;
  torch::nn::Linear mlp_out_;
  torch::nn::Dropout dropout_;
};

/// Predicts the next byte. The output layer is the embedding, transposed.
class Gpt : public torch::nn::Module {
 public:
  explicit Gpt(const GptSize& size)
      : bytes_(register_parameter("bytes", 0.02 * torch::randn({256, size.width}))),
        positions_(
            register_parameter("positions", 0.02 * torch::randn({size.context, size.width}))),
        blocks_(register_module("blocks", torch::nn::Sequential())),
        norm_(register_module("norm", Block::norm(size))) {
    for (std::int64_t i = 0; i < size.layers; ++i)
      blocks_->push_back(std::make_shared<Block>(size));
  }

  /// The sum over the samples of their mean loss. Each has one byte more than the context.
  torch::Tensor loss(torch::Tensor samples) {
    samples = samples.to(bytes_.device());
    const torch::Tensor x = torch::embedding(bytes_, samples.slice(1, 0, -1)) + positions_;
    const torch::Tensor logits = torch::linear(norm_(blocks_->forward(x)), bytes_);
    return torch::cross_entropy_loss(logits.flatten(0, 1), samples.slice(1, 1).flatten()) *
           samples.size(0);
  }

 private:
  torch::Tensor bytes_;
  torch::Tensor positions_;
  torch::nn::Sequential blocks_;
  torch::nn::LayerNorm norm_;
};

/// A linear warm-up, then decay with the square root of the step.
class Schedule : public torch::optim::LRScheduler {
 public:
  Schedule(torch::optim::Optimizer& optimizer, double peak) : LRScheduler(optimizer), peak_(peak) {}

 private:
  std::vector<double> get_lrs() override {
    const double progress = (step_count_ + 1) / 20.0;
    return {peak_ * std::min(progress, 1 / std::sqrt(progress))};
  }

  double peak_;
};
