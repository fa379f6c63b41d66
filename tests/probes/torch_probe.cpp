#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "probe.hpp"
#include "relight/torch/adapters.hpp"
#include "relight/torch/loss_scaler.hpp"
#include "relight/torch/plateau_scheduler.hpp"

namespace relight::testing {
namespace {

/// Saves the given bytes as each of LibTorch's types that Relight takes, and loads them back.
/// Returns the types that it refuses.
Value save_types(const Communicator& world, const Value& arguments) {
  Value::Bytes bytes = arguments.at("bytes").bytes();
  const at::Tensor raw = at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte);
  State state;
  Value::List refused;
  std::vector<at::Tensor> tensors;
  for (int number = 0; number < static_cast<int>(at::ScalarType::Undefined); ++number) {
    const auto type = static_cast<at::ScalarType>(number);
    try {
      const at::Tensor tensor = (type == at::kBool ? raw.remainder(2) : raw.clone()).view(type);
      state.track(std::string(name_of(view(tensor).dtype)), at::Tensor(tensor));
      tensors.push_back(tensor.view(at::kByte));
    } catch (const UsageError&) {
      refused.emplace_back(c10::toString(type));
    }
  }
  save(world, arguments.at("path").string(), state);
  const at::Tensor saved = at::cat(tensors);
  for (const at::Tensor& tensor : tensors) tensor.zero_();
  load(world, arguments.at("path").string(), state);
  return Value::Map{{"refused", refused}, {"came_back", at::equal(at::cat(tensors), saved)}};
}

Value draw_after_saving(const Communicator& world, const Value& arguments) {
  seed_all(world, 11);
  at::randn({5}, at::kDouble);
  save(world, arguments.at("path").string(), State());
  const at::Tensor numbers = at::randn({5}, at::kDouble);
  return Value::of(std::vector(numbers.data_ptr<double>(), numbers.data_ptr<double>() + 5));
}

/// Loads, or trains and saves. Then takes a step, and returns its draws and the weights after it.
Value train_twin(const Communicator& world, const Value& arguments) {
  torch::nn::Sequential model(torch::nn::Linear(3, 4), torch::nn::Dropout(),
                              torch::nn::Linear(4, 1));
  model->to(at::kDouble);
  torch::optim::AdamW optimizer(model->parameters(),
                                torch::optim::AdamWOptions(0.1).betas({0.8, 0.9}));
  Sampler sampler(world, {.size = 10, .global_batch = 3, .seed = 7});
  NumpyPcg64 pcg(5);
  NumpyRandomState legacy(6);
  State state;
  state.track("model", model).track("optimizer", optimizer).track("sampler", sampler);
  state.track("pcg", pcg).track("legacy", legacy);
  const auto step = [&] {
    Value::List numbers = {python_random().gauss(), pcg.random(), legacy.normal()};
    for (const std::size_t index : sampler.next()) numbers.emplace_back(index);
    optimizer.zero_grad();
    model->forward(at::randn({2, 3}, at::kDouble)).square().sum().backward();
    optimizer.step();
    for (const at::Tensor& parameter : model->parameters()) {
      for (const double weight : std::span(parameter.data_ptr<double>(), parameter.numel()))
        numbers.emplace_back(weight);
    }
    return numbers;
  };
  if (const Value* path = arguments.find("load")) {
    load(world, path->string(), state);
  } else {
    for (int i = 0; i < 3; ++i) step();
    save(world, arguments.at("save").string(), state);
  }
  return step();
}

Value plateau_rates(const Communicator& /*world*/, const Value& arguments) {
  torch::optim::SGD sgd({at::zeros({1})}, 1.0);
  PlateauScheduler scheduler(sgd, {.higher_is_better = arguments.at("mode") == "max",
                                   .factor = 0.5,
                                   .patience = 2,
                                   .threshold = 0.05,
                                   .relative_threshold = arguments.at("threshold_mode") == "rel",
                                   .cooldown = 1,
                                   .min_lr = 0.001});
  Value::List rates;
  for (const Value& metric : arguments.at("metrics").list()) {
    scheduler.step(metric.real());
    rates.emplace_back(sgd.param_groups()[0].options().get_lr());
  }
  return rates;
}

Value loss_scales(const Communicator& /*world*/, const Value& finite_steps) {
  LossScaler scaler({.growth_factor = 1.7, .backoff_factor = 0.3, .growth_interval = 3});
  Value::List scales;
  for (const Value& finite : finite_steps.list()) {
    scaler.update(finite.boolean());
    scales.emplace_back(scaler.current_scale());
  }
  return scales;
}

}  // namespace
}  // namespace relight::testing

int main(int argc, char** argv) {
  using namespace relight::testing;
  return run_probe(argc, argv,
                   {{"save_types", save_types},
                    {"draw_after_saving", draw_after_saving},
                    {"train_twin", train_twin},
                    {"plateau_rates", plateau_rates},
                    {"loss_scales", loss_scales}});
}
