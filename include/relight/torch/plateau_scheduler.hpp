#pragma once

#include <cstdint>

#include "relight/torch/adapters.hpp"

namespace relight {

/// The defaults and meanings are those of PyTorch's ReduceLROnPlateau.
struct PlateauOptions {
  bool higher_is_better = false;
  double factor = 0.1;
  std::int64_t patience = 10;
  double threshold = 1e-4;
  bool relative_threshold = true;
  std::int64_t cooldown = 0;
  double min_lr = 0;
  double eps = 1e-8;
};

/// Lowers the learning rates when a metric stops improving. LibTorch's own cannot be saved.
class PlateauScheduler final : public Stateful {
 public:
  /// The optimizer must outlive the scheduler.
  explicit PlateauScheduler(torch::optim::Optimizer& optimizer, const PlateauOptions& options = {});

  /// Pass the same number on every rank.
  void step(double metric);

  void declare(const Entry& entry) override;

 private:
  [[nodiscard]] bool improves(double metric) const;

  torch::optim::Optimizer* optimizer_;
  PlateauOptions options_;
  double best_;
  std::int64_t bad_steps_ = 0;
  std::int64_t cooldown_left_ = 0;
};

}  // namespace relight
