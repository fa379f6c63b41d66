#include "models.hpp"

namespace relight::testing {
namespace {

/// With dropout, BatchNorm, augmentation, a parameter in double and one that gets no gradient.
struct Streamed : torch::nn::Module {
  Streamed() {
    torch::manual_seed(1);
    layers = register_module(
        "layers", torch::nn::Sequential(torch::nn::Conv1d(2, 6, 3), torch::nn::BatchNorm1d(6),
                                        torch::nn::Dropout(0.3)));
    scale = register_parameter("scale", torch::ones({1}, torch::kDouble));
    idle = register_parameter("idle", torch::ones({2}));
  }

  torch::Tensor loss(const Stream& stream, std::int64_t epoch) {
    std::vector<torch::Tensor> samples;
    samples.reserve(stream.indices.size());
    for (const std::size_t index : stream.indices)
      samples.push_back(torch::randn({2, 9}, sample_generator(4, epoch, index)));
    return (layers->forward(torch::stack(samples)) * scale - python_random().random())
        .square()
        .sum();
  }

  torch::nn::Sequential layers;
  torch::Tensor scale;
  torch::Tensor idle;
};

/// Resumes, trains to a step, and gives the model's tensors.
std::vector<torch::Tensor> train_streamed(const Communicator& comm,
                                          const std::filesystem::path& directory, int count,
                                          int last_step) {
  Streamed model;
  seed_all(comm, 2);
  torch::optim::AdamW optimizer(model.parameters(), 0.05);
  // The last batch of an epoch has three samples.
  Sampler sampler(comm, {.size = 31, .global_batch = 14, .seed = 3, .tail = Tail::uneven});
  Streams streams(comm, {.count = count, .seed = 4});
  Run run(comm, directory);
  run.track("model", model)
      .track("optimizer", optimizer)
      .track("sampler", sampler)
      .track("streams", streams);
  run.resume({.world = Match::lenient, .require_exact = true});
  while (run.step() < last_step) {
    const std::int64_t epoch = sampler.position().epoch;
    backward(streams, run, model, sampler,
             [&](const Stream& stream) { return model.loss(stream, epoch); });
    EXPECT_FALSE(model.idle.grad().defined());
    optimizer.step();
    run.end_step();
  }
  run.finish();
  std::vector<torch::Tensor> tensors = model.buffers();
  EXPECT_EQ(tensors.back().item<int>(), last_step);
  for (const torch::Tensor& parameter : model.parameters()) tensors.push_back(parameter.detach());
  return tensors;
}

TEST_F(MpiTest, AnyScheduleOfWorldSizesEndsWithTheSameBits) {
  const Warnings quiet;
  constexpr int last_step = 10;
  for (const int count : {1, 3, 5, 12}) {
    const std::vector<torch::Tensor> calm =
        train_streamed(Communicator::solo(), "", count, last_step);
    std::mt19937 schedule(count + (100 * size));
    for (int step = 0; step < last_step;) {
      step = std::min<int>(last_step, step + 1 + static_cast<int>(schedule() % 4));
      on_ranks(1 + static_cast<int>(schedule() % size), [&](const Communicator& comm) {
        const auto tensors = train_streamed(comm, directory / std::to_string(count), count, step);
        EXPECT_EQ(same_tensors(tensors, calm), step == last_step)
            << count << " streams, step " << step;
      });
    }
  }
}

TEST_F(MpiTest, StreamsGiveTheGradientOfTheMeanLoss) {
  Net net(1);
  const auto loss_of = [&](const std::vector<std::size_t>& indices) {
    return net.loss(0) * static_cast<double>(std::reduce(indices.begin(), indices.end()));
  };
  const torch::Tensor mean = loss_of({0, 1, 2, 3, 4, 5, 6}) / 7;
  mean.backward();
  const torch::Tensor expected = net.first->weight.grad().clone();

  Sampler sampler(world, {.size = 7, .global_batch = 7, .tail = Tail::uneven});
  Streams streams(world, {.count = 3});
  relight::Run run(world, "");
  EXPECT_NEAR(backward(streams, run, net, sampler,
                       [&](const Stream& stream) { return loss_of(stream.indices); }),
              mean.item<double>(), 1e-5);
  EXPECT_TRUE(torch::allclose(net.first->weight.grad(), expected, 1e-4, 1e-6));
  run.finish();
}

TEST_F(MpiTest, OtherConditionsAreNamedAndCanBeRefused) {
  int count = 1;
  State state = State().track("count", count);
  save(world, path, state);
  count = 2;
  const int threads = torch::get_num_threads();
  if (is_last) torch::set_num_threads(threads + 1);
  at::globalContext().setDeterministicAlgorithms(true, false);
  EXPECT_THAT(
      agreed_error<IncompatibleError>([&] { load(world, path, state, {.require_exact = true}); }),
      HasSubstr("would not go on exactly"));
  EXPECT_EQ(count, 2);
  EXPECT_THAT(load(world, path, state).inexact_because,
              ElementsAre("deterministic was false and is now true", HasSubstr("threads was")));
  at::globalContext().setDeterministicAlgorithms(false, false);
  torch::set_num_threads(threads);
  EXPECT_TRUE(load(world, path, state, {.require_exact = true}).exact());
}

}  // namespace
}  // namespace relight::testing
