#include "relight/torch/loss_scaler.hpp"

#include <torch/optim/optimizer.h>

#include <cmath>

#include "relight/error.hpp"
#include "torch/tensors.hpp"

namespace relight {

LossScaler::LossScaler(const LossScalerOptions& options)
    : options_(options), scale_(options.initial_scale) {
  const bool valid = options.initial_scale > 0 && options.growth_factor > 1 &&
                     options.backoff_factor > 0 && options.backoff_factor < 1 &&
                     options.growth_interval > 0;
  if (!valid) {
    throw UsageError(
        "a loss scaler needs a positive scale and interval, a growth factor above 1 and a backoff "
        "factor between 0 and 1");
  }
}

at::Tensor LossScaler::scale(const at::Tensor& loss) const { return loss.mul(scale_); }

bool LossScaler::unscale(torch::optim::Optimizer& optimizer) const {
  bool finite = true;
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : detail::distinct_parameters(group.params())) {
      if (!parameter.grad().defined()) continue;
      const at::Tensor gradient = parameter.grad().detach().mul_(1.0 / scale_);
      finite = finite && gradient.isfinite().all().item<bool>();
    }
  }
  return finite;
}

void LossScaler::update(bool finite) {
  if (finite && ++finite_steps_ < options_.growth_interval) return;
  finite_steps_ = 0;
  const auto next =
      static_cast<float>(scale_ * (finite ? options_.growth_factor : options_.backoff_factor));
  if (std::isfinite(next)) scale_ = next;
}

void LossScaler::declare(const Entry& entry) {
  entry["scale"].track(scale_);
  entry["finite_steps"].track(finite_steps_);
}

}  // namespace relight
