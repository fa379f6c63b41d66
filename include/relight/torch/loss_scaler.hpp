#pragma once

#include <cstdint>

#include "relight/torch/adapters.hpp"

namespace relight {

/// The defaults and meanings are those of PyTorch's GradScaler.
struct LossScalerOptions {
  float initial_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  std::int64_t growth_interval = 2000;
};

/// Scales the loss dynamically, for half precision. All calls are local, and a step goes like this:
///
///     scaler.scale(loss).backward();
///     const bool finite = scaler.unscale(optimizer);
///     if (finite) optimizer.step();
///     scaler.update(finite);
class LossScaler final : public Stateful {
 public:
  explicit LossScaler(const LossScalerOptions& options = {});

  [[nodiscard]] at::Tensor scale(const at::Tensor& loss) const;
  /// Divides the gradients by the scale, and says whether all of them are finite on this rank.
  [[nodiscard]] bool unscale(torch::optim::Optimizer& optimizer) const;
  /// Pass the same answer on every rank.
  void update(bool finite);

  [[nodiscard]] float current_scale() const { return scale_; }

  void declare(const Entry& entry) override;

 private:
  LossScalerOptions options_;
  float scale_;
  std::int64_t finite_steps_ = 0;
};

}  // namespace relight
