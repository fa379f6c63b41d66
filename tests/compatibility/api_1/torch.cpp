// Run on 2 ranks, in an empty directory.
#include <torch/data/datasets/tensor.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/optim/schedulers/step_lr.h>

#include <relight/torch.hpp>

#include "expect.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): that fails the test, as it should
int main(int argc, char** argv) {
  const relight::MpiSession mpi(argc, argv);
  relight::track_all_device_generators(false);
  at::manual_seed(1);
  torch::nn::Linear model(2, 1);
  torch::optim::AdamW optimizer(model->parameters());
  torch::optim::StepLR schedule(optimizer, 1);
  relight::PlateauScheduler plateau(optimizer, relight::PlateauOptions{.higher_is_better = false,
                                                                       .factor = 0.5,
                                                                       .patience = 1,
                                                                       .threshold = 0.1,
                                                                       .relative_threshold = true,
                                                                       .cooldown = 0,
                                                                       .min_lr = 0,
                                                                       .eps = 1e-8});
  relight::LossScaler scaler(relight::LossScalerOptions{
      .initial_scale = 4, .growth_factor = 2, .backoff_factor = 0.5, .growth_interval = 1});
  relight::Sampler sampler(MPI_COMM_WORLD,
                           {.size = 8, .global_batch = 4, .tail = relight::Tail::uneven});
  relight::DataLoader loader(torch::data::datasets::TensorDataset(at::ones({8, 2})), sampler,
                             torch::data::DataLoaderOptions().workers(1));
  relight::Streams streams(MPI_COMM_WORLD, {.count = 2});
  at::Tensor table = at::ones({3});

  relight::Run run(MPI_COMM_WORLD, "torch");
  run.track("model", model)
      .track("optimizer", optimizer)
      .track("schedule", schedule)
      .track("plateau", plateau);
  run.track("scaler", scaler)
      .track("sampler", sampler)
      .track("streams", streams)
      .track("table", table);
  run.track("view", relight::view(table)).track("dice", relight::sample_generator(1, 2, 3));
  run.track("gradients", relight::Gradients{.parameters = model->parameters()}).resume();

  expect(loader.next().has_value());
  const double loss = relight::backward(
      streams, run, *model, sampler,
      [&](const relight::Stream& /*stream*/) { return scaler.scale(model(at::ones({2})).sum()); });
  scaler.update(scaler.unscale(optimizer));
  optimizer.step();
  plateau.step(loss);
  run.end_step();
  run.save();
  table.zero_();
  scaler.update(false);
  expect(run.resume().step == 1 && table.sum().item<float>() == 3 && scaler.current_scale() == 8);
  return run.finish();
}
