// Tensors, modules, gradients, generators and the data loader.
#include "models.hpp"
#include "relight/checkpoint_file.hpp"

namespace relight::testing {
namespace {

using TorchObjects = MpiTest;

TEST_F(TorchObjects, ViewsOfEveryKindKeepTheirValues) {
  const auto views = [](const torch::Tensor& base) {
    const torch::Tensor complex = torch::complex(base, base + 1);
    return std::vector{base.clone().t(), base.clone().slice(1, 1, 6, 2), complex.conj(),
                       torch::imag(complex.clone().conj()),
                       base.reshape({1, 2, 3, 4}).contiguous(torch::MemoryFormat::ChannelsLast)};
  };
  const auto tracking = [](const std::vector<torch::Tensor>& tensors) {
    State state;
    for (std::size_t i = 0; i < tensors.size(); ++i) state.track(std::to_string(i), tensors[i]);
    return state;
  };
  const std::vector<torch::Tensor> saved = views(torch::arange(24.0).view({4, 6}));
  save(world, path, tracking(saved));

  std::vector<torch::Tensor> undefined(saved.size());
  State lazy;
  for (std::size_t i = 0; i < saved.size(); ++i) lazy.track(std::to_string(i), undefined[i]);
  load(world, path, lazy);
  EXPECT_TRUE(same_tensors(undefined, saved));

  const std::vector<torch::Tensor> loaded = views(torch::zeros({4, 6}));
  const std::int64_t version = loaded[0]._version();
  State state = tracking(loaded);
  load(world, path, state);
  EXPECT_TRUE(same_tensors(loaded, saved));
  EXPECT_GT(loaded[0]._version(), version);
}

TEST_F(TorchObjects, TensorsThatAreNotDenseOnTheCpuAreRefused) {
  const auto refusal = [&](const torch::Tensor& tensor) {
    return agreed_error<UsageError>([&] { save(world, path, State().track("t", tensor)); });
  };
  EXPECT_THAT(refusal(torch::eye(2).to_sparse()), HasSubstr("t: only dense"));
  EXPECT_THAT(refusal(torch::empty({2}, torch::kMeta)), HasSubstr("on meta"));
  EXPECT_THAT(refusal(torch::empty({2}, torch::kBits8)), HasSubstr("cannot be stored"));
}

TEST_F(TorchObjects, TrainableStoresWhatHasChangedAndNamesAnotherBase) {
  Net net(1);
  for (const auto& parameter : net.first->parameters()) parameter.set_requires_grad(false);
  const Trainable part(net);
  torch::optim::Adam optimizer(net.untied_parameters());
  net.loss(0).backward();
  optimizer.step();
  net.first->bias.data().add_(1);
  save(world, path, State().track("net", part).track("optimizer", optimizer));
  EXPECT_THAT(CheckpointFile(path).names(),
              AllOf(Contains("net/first.bias"), ::testing::Not(Contains("net/first.weight"))));

  Net same(1);
  load(world, path, State().track("net", same), {.exclude = {"optimizer"}});
  EXPECT_TRUE(same_tensors(same.parameters(), net.parameters()));
  Net other(2);
  EXPECT_THAT(agreed_error<IncompatibleError>(
                  [&] { load(world, path, State().track("net", other), {.only = {"net"}}); }),
              HasSubstr("another base, in first.weight, tied"));
}

TEST_F(TorchObjects, ALoadConvertsTypesAndLeavesOutAHeadWithItsMoments) {
  Net net(1);
  torch::optim::Adam optimizer(net.untied_parameters());
  net.loss(0).backward();
  optimizer.step();
  save(world, path, State().track("net", net).track("optimizer", optimizer));

  Net other(2);
  other.second = other.replace_module("second", torch::nn::Linear(7, 9));
  other.to(torch::kBFloat16);
  torch::optim::Adam fresh(other.untied_parameters());
  const LoadReport report = load(world, path, State().track("net", other).track("optimizer", fresh),
                                 {.exclude = {"net.sec*"}, .dtypes = Match::lenient});
  EXPECT_THAT(report.excluded, Contains("optimizer/net.second.weight.exp_avg"));
  EXPECT_THAT(report.converted, Contains("optimizer/net.first.bias.exp_avg"));
  EXPECT_TRUE(torch::equal(other.first->weight, net.first->weight.to(torch::kBFloat16)));
  EXPECT_EQ(fresh.state().size(), 2);
}

TEST_F(TorchObjects, WhatTrainingHasFrozenOrSetToEvaluationComesBack) {
  const Warnings warnings;
  for (const bool is_first : {true, false}) {
    Net net(1);
    net.second->weight.set_requires_grad(false);
    relight::Run run(world, directory, {});
    const ResumeReport report = run.track("net", net).resume();
    if (is_first) {
      net.second->weight.set_requires_grad(true);
      net.first->bias.set_requires_grad(false);
      net.second->eval();
    }
    EXPECT_TRUE(net.second->weight.requires_grad() && !net.first->bias.requires_grad());
    EXPECT_TRUE(net.first->is_training() && !net.second->is_training());
    EXPECT_TRUE(is_first || (report.load && report.load->exact()));
    run.finish();
  }
  EXPECT_THAT(warnings.lines, IsEmpty());
}

TEST_F(TorchObjects, WhatTheUserHasFrozenOrUntiedIsNamed) {
  Net saved(1);
  save(world, path, State().track("net", saved));
  Net frozen(2);
  frozen.second->bias.set_requires_grad(false);
  EXPECT_THAT(load(world, path, State().track("net", frozen)).inexact_because,
              ElementsAre(AllOf(HasSubstr("requires_grad"), HasSubstr("second.bias"))));
  EXPECT_FALSE(frozen.second->bias.requires_grad());

  torch::nn::Sequential tied(torch::nn::Linear(2, 2), torch::nn::Linear(2, 2));
  const torch::nn::Sequential untied(torch::nn::Linear(2, 2), torch::nn::Linear(2, 2));
  tied->parameters()[2].set_data(tied->parameters()[0]);
  save(world, path, State().track("net", tied));
  EXPECT_THAT(load(world, path, State().track("net", untied)).inexact_because,
              ElementsAre(HasSubstr("were tied")));
}

TEST_F(TorchObjects, ANewRateIsNamedOrTakesOverTheDecay) {
  const Warnings quiet;
  const auto launch = [&](double rate, Settings settings) {
    Net net(1);
    torch::optim::SGD sgd(net.untied_parameters(), rate);
    relight::Run run(world, directory, {});
    const ResumeReport report =
        run.track("net", net).track("sgd", sgd).resume({.settings = settings});
    auto& options = sgd.param_groups()[0].options();
    options.set_lr(options.get_lr() / 2);
    run.end_step();
    run.finish();
    return std::pair(options.get_lr(), report.load.value_or(LoadReport()).overwritten_settings);
  };
  launch(8, Settings::saved);
  EXPECT_THAT(launch(8, Settings::saved), ::testing::Pair(2, IsEmpty()));
  EXPECT_THAT(launch(80, Settings::saved),
              ::testing::Pair(1, ElementsAre(HasSubstr("sgd.lr of the group"))));
  EXPECT_THAT(launch(80, Settings::new_ones), ::testing::Pair(5, IsEmpty()));
}

TEST_F(TorchObjects, EachRankGetsItsBatchNormStatisticsBack) {
  torch::nn::BatchNorm1d saved(3);
  saved(torch::arange(12.0).view({4, 3}) * (rank + 1));
  const Warnings quiet;
  const Names differing = save(world, path, State().track("norm", saved)).differing;
  EXPECT_EQ(differing, size == 1 ? Names() : Names({"norm/running_mean", "norm/running_var"}));

  torch::nn::BatchNorm1d loaded(3);
  EXPECT_TRUE(load(world, path, State().track("norm", loaded)).exact());
  EXPECT_TRUE(same_tensors(loaded->buffers(), saved->buffers()));
}

TEST_F(TorchObjects, AModuleWithAShardedWeightGivesItsOptimizerShardedMoments) {
  torch::nn::Linear part(torch::nn::LinearOptions(3, 2).bias(false));
  torch::optim::SGD sgd(part->parameters(), torch::optim::SGDOptions(0).momentum(0.5));
  part->weight.mutable_grad() = torch::full({2, 3}, static_cast<float>(rank));
  sgd.step();
  const auto placement_of = [&](const std::string&) {
    return Placement::sharded({2L * size, 3}, {2L * rank, 0});
  };
  save(world, path, State().track("layer", part, {.placement_of = placement_of}).track("sgd", sgd));

  torch::Tensor momentum;
  Declares reader(
      [&](const Entry& entry) { entry["layer.weight.momentum_buffer"].track(momentum); });
  load(world, path, State().track("sgd", reader), {.keys = Match::lenient});
  const torch::Tensor expected =
      torch::arange(size, torch::kFloat).repeat_interleave(6).view({-1, 3});
  EXPECT_TRUE(torch::equal(momentum, expected));
}

TEST_F(TorchObjects, ASaveInTheMiddleOfAccumulationKeepsEachRanksGradients) {
  Net saved(1);
  seed_all(world, 4);
  saved.loss().backward();
  const SaveReport report = save(
      world, path, State().track("model", saved).track("gradients", Gradients{saved.parameters()}));
  EXPECT_THAT(report.differing, IsEmpty());
  saved.loss().backward();

  Net resumed(2);
  const torch::Tensor idle = resumed.named_parameters()["idle.bias"];
  idle.mutable_grad() = torch::ones(2);
  load(world, path,
       State().track("model", resumed).track("gradients", Gradients{resumed.parameters()}));
  resumed.loss().backward();
  EXPECT_TRUE(torch::equal(resumed.first->weight.grad(), saved.first->weight.grad()));
  EXPECT_TRUE(torch::equal(resumed.second->bias.grad(), saved.second->bias.grad()));
  EXPECT_FALSE(idle.grad().defined());
}

TEST_F(TorchObjects, DefaultAndUserMadeGenerators) {
  const torch::Generator own = at::detail::createCPUGenerator(static_cast<std::uint64_t>(rank));
  State state = State().track("own", own);
  // Odd counts of doubles leave a cached gaussian.
  const auto draw = [&] {
    return std::vector{torch::randn({3}, torch::kDouble), torch::randn({3}, own, torch::kDouble)};
  };
  seed_all(world, 1);
  draw();
  const int savers = (size + 1) / 2;
  on_ranks(savers, [&](const Communicator& comm) { save(comm, path, state); });
  const std::vector<torch::Tensor> continued = draw();

  EXPECT_THAT(load(world, path, state, {.world = Match::lenient}).generators,
              AllOf(Contains("own"), Contains("relight/torch_cpu")));
  {
    const RandomScope scope(state);
    draw();
  }
  const std::vector<torch::Tensor> resumed = draw();
  EXPECT_EQ(same_tensors(resumed, continued), rank < savers);
  for (const torch::Tensor& numbers : resumed) {
    const std::vector<std::uint64_t> all =
        all_gather(std::bit_cast<std::uint64_t>(numbers[0].item<double>()));
    EXPECT_EQ(std::set(all.begin(), all.end()).size(), size);
  }
  load(world, path, state, {.world = Match::lenient});
  EXPECT_TRUE(same_tensors(draw(), resumed));
}

struct Indices : torch::data::Dataset<Indices, std::size_t> {
  std::size_t get(std::size_t index) override { return index; }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 25; }
};

TEST_F(TorchObjects, TheDataLoaderResumesWhereItWasConsumedNotWhereItHadFetched) {
  for (const std::size_t workers : {0U, 3U}) {
    // The last batch of each epoch has one sample, so most ranks get nothing then.
    const SamplerOptions options{.size = 25, .global_batch = 8, .seed = 2, .tail = Tail::uneven};
    const auto loader_options = torch::data::DataLoaderOptions().workers(workers).max_jobs(6);
    Sampler expected(world, options);
    const auto expect_steps = [&](DataLoader<Indices>& loader, int steps) {
      for (int step = 0; step < steps; ++step) {
        EXPECT_EQ(loader.next().value_or(std::vector<std::size_t>()), expected.next());
      }
    };
    Sampler saved(world, options);
    DataLoader before(Indices(), saved, loader_options);
    expect_steps(before, 6);
    save(world, path, State().track("sampler", saved));

    Sampler resumed(world, options);
    DataLoader after(Indices(), resumed, loader_options);
    after.next();
    load(world, path, State().track("sampler", resumed));
    expect_steps(after, 9);
  }
}

TEST_F(MpiTest, ModulesThatAreStatefulAddToTheirParameters) {
  struct Counting : torch::nn::Module, Stateful {
    void declare(const Entry& entry) override { entry["calls"].track(calls); }
    torch::Tensor weight = register_parameter("weight", torch::ones(2));
    int calls = 0;
  };
  Counting outer;
  const auto inner = outer.register_module("inner", std::make_shared<Counting>());
  State state = State().track("model", outer);
  inner->calls = 5;
  save(world, path, state);
  inner->calls = 0;
  EXPECT_THAT(load(world, path, state).restored,
              ::testing::IsSupersetOf(
                  {"model/calls", "model/weight", "model/inner.calls", "model/inner.weight"}));
  EXPECT_EQ(inner->calls, 5);
}

}  // namespace
}  // namespace relight::testing
