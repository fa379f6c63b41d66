#pragma once

#include <torch/torch.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

/// A file's bytes, cut into samples. The last few are kept for validation.
class Corpus {
 public:
  Corpus(const std::string& path, std::int64_t context) {
    const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path));
    if (size <= 2 * context) {
      throw std::runtime_error(path + " is too short to train on: it needs more than " +
                               std::to_string(2 * context) + " bytes");
    }
    const torch::Tensor bytes = torch::empty({size}, torch::kUInt8);
    if (!std::ifstream(path, std::ios::binary).read(static_cast<char*>(bytes.data_ptr()), size)) {
      throw std::runtime_error("cannot read " + path);
    }
    const torch::Tensor samples = bytes.unfold(0, context + 1, context);
    const std::int64_t held_out = std::clamp<std::int64_t>(samples.size(0) / 20, 1, 32);
    training_ = samples.slice(0, 0, -held_out);
    validation_ = samples.slice(0, -held_out).to(torch::kLong);
  }

  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(training_.size(0)); }
  [[nodiscard]] const torch::Tensor& validation() const { return validation_; }

  [[nodiscard]] torch::Tensor batch(const std::vector<std::size_t>& indices) const {
    const std::vector<std::int64_t> rows(indices.begin(), indices.end());
    return training_.index_select(0, torch::tensor(rows, torch::kLong)).to(torch::kLong);
  }

 private:
  torch::Tensor training_;
  torch::Tensor validation_;
};
