#include "models.hpp"

namespace relight::testing {
namespace {

namespace optim = torch::optim;
using Parameters = std::vector<torch::Tensor>;
using MakeOptimizer =
    std::function<std::shared_ptr<optim::Optimizer>(const Parameters&, bool tuned)>;

/// The saving job has the tuned options, and the loading job must get them from the file.
template <class Optimizer, class Options>
MakeOptimizer maker(const Options& tuned_options) {
  return [tuned_options](const Parameters& parameters, bool tuned) {
    return std::make_shared<Optimizer>(parameters, tuned ? tuned_options : Options(0.5));
  };
}

std::map<std::string, MakeOptimizer> all_optimizers() {
  return {
      {"SGD",
       maker<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).nesterov(true).weight_decay(0.01))},
      {"plain SGD", maker<optim::SGD>(optim::SGDOptions(0.1))},
      {"Adam",
       maker<optim::Adam>(optim::AdamOptions(0.02).betas({0.8, 0.9}).amsgrad(true).eps(1e-5))},
      {"AdamW", maker<optim::AdamW>(optim::AdamWOptions(1e-3).weight_decay(0.2))},
      {"RMSprop",
       maker<optim::RMSprop>(optim::RMSpropOptions(0.01).momentum(0.5).centered(true).alpha(0.9))},
      {"Adagrad",
       maker<optim::Adagrad>(optim::AdagradOptions(0.1).lr_decay(0.1).weight_decay(0.01))},
      {"LBFGS", maker<optim::LBFGS>(optim::LBFGSOptions(0.3).max_iter(2).history_size(3))},
      {"LBFGS with line search",
       maker<optim::LBFGS>(optim::LBFGSOptions(1).max_iter(2).line_search_fn("strong_wolfe"))}};
}

struct Job {
  Job(const MakeOptimizer& make, bool saving)
      : net(saving ? 1 : 2), optimizer(make(net.untied_parameters(), saving)) {
    // The optimizer first: the order of tracking must not matter.
    state.track("optimizer", optimizer).track("model", net).track("schedule", schedule);
  }

  void train(int steps) {
    for (int step = 0; step < steps; ++step) {
      optimizer->step([&] {
        optimizer->zero_grad();
        const torch::Tensor loss = net.loss();
        loss.backward();
        return loss;
      });
      schedule.step();
    }
  }

  Net net;
  std::shared_ptr<optim::Optimizer> optimizer;
  optim::StepLR schedule{*optimizer, 3, 0.5};
  State state;
};

using Optimizers = MpiTest;

TEST_F(Optimizers, AllResumeExactlyIntoOnesThatNeverStepped) {
  for (const auto& [name, make] : all_optimizers()) {
    SCOPED_TRACE(name);
    Job saved(make, true);
    saved.train(4);
    save(world, path, saved.state);
    const std::size_t with_state = saved.optimizer->state().size();
    saved.train(5);

    Job resumed(make, false);
    EXPECT_TRUE(load(world, path, resumed.state).exact());
    EXPECT_EQ(resumed.optimizer->state().size(), with_state);
    // Adagrad alone makes its state up front.
    void* idle = resumed.net.named_parameters()["idle.weight"].unsafeGetTensorImpl();
    EXPECT_EQ(resumed.optimizer->state().count(idle), name == "Adagrad" ? 1 : 0);
    resumed.train(5);
    EXPECT_TRUE(same_tensors(resumed.net.parameters(), saved.net.parameters()));

    // And back in time, over state that is there already.
    load(world, path, resumed.state);
    resumed.train(5);
    EXPECT_TRUE(same_tensors(resumed.net.parameters(), saved.net.parameters()));
  }
}

TEST_F(Optimizers, AFileFromBeforeTheFirstStepClearsTheState) {
  Job job(all_optimizers()["Adam"], true);
  save(world, path, job.state);
  job.train(1);
  load(world, path, job.state);
  EXPECT_THAT(job.optimizer->state(), IsEmpty());
}

TEST_F(Optimizers, StateFollowsNamesNotPositionsAndGroupsKeepTheirOptions) {
  const auto grouped = [](Net& net, double first_rate, bool reversed) {
    std::vector<optim::OptimizerParamGroup> groups;
    groups.emplace_back(net.first->parameters(), std::make_unique<optim::AdamOptions>(first_rate));
    groups.emplace_back(Parameters{net.second->bias, net.second->weight});
    if (reversed) std::swap(groups[0].params(), groups[1].params());
    return optim::Adam(groups, optim::AdamOptions(0.05));
  };
  const auto step = [](Net& net, optim::Adam& adam) {
    adam.zero_grad();
    net.loss().backward();
    adam.step();
  };
  Net saved(1);
  optim::Adam saved_adam = grouped(saved, 0.2, false);
  // LibTorch's default rate, which a newly built group would take for "not set".
  saved_adam.param_groups()[0].options().set_lr(1e-3);
  step(saved, saved_adam);
  save(world, path, State().track("model", saved).track("optimizer", saved_adam));
  step(saved, saved_adam);

  Net resumed(2);
  optim::Adam resumed_adam = grouped(resumed, 0.7, true);
  load(world, path, State().track("model", resumed).track("optimizer", resumed_adam));
  EXPECT_EQ(resumed_adam.param_groups()[1].options().get_lr(), 1e-3);
  step(resumed, resumed_adam);
  EXPECT_TRUE(same_tensors(resumed.parameters(), saved.parameters()));

  optim::Adam merged(Parameters{resumed.first->bias, resumed.second->bias});
  EXPECT_THAT(agreed_error<IncompatibleError>([&] {
                load(world, path, State().track("model", resumed).track("optimizer", merged),
                     {.keys = Match::lenient});
              }),
              HasSubstr("other options"));
}

TEST_F(Optimizers, AnotherAlgorithmOrAnUntrackedModelIsRefused) {
  Job adam(all_optimizers()["Adam"], true);
  save(world, path, adam.state);
  Job adamw(all_optimizers()["AdamW"], false);
  EXPECT_THAT(agreed_error<IncompatibleError>([&] { load(world, path, adamw.state); }),
              HasSubstr("saved by 'Adam', and this is AdamW"));
  EXPECT_NO_THROW(load(world, path, adamw.state, {.only = {"model"}}));
  EXPECT_TRUE(same_tensors(adamw.net.parameters(), adam.net.parameters()));
  EXPECT_THAT(agreed_error<UsageError>(
                  [&] { save(world, path, State().track("optimizer", adam.optimizer)); }),
              HasSubstr("track the module"));
}

torch::Tensor moments_of(optim::Optimizer& optimizer, const torch::Tensor& parameter) {
  const auto& state = *optimizer.state().at(parameter.unsafeGetTensorImpl());
  if (const auto* adam = dynamic_cast<const optim::AdamParamState*>(&state)) {
    return torch::stack({adam->exp_avg(), adam->exp_avg_sq() + adam->step()}, -1);
  }
  const auto& adamw = dynamic_cast<const optim::AdamWParamState&>(state);
  return torch::stack({adamw.exp_avg(), adamw.exp_avg_sq() + adamw.step()}, -1);
}

TEST_F(Optimizers, ShardedAdamGoesFromTwoRanksToThree) {
  using Slicer = std::function<torch::Tensor(const torch::Tensor&, const Communicator&)>;
  const Slicer columns = [](const torch::Tensor& whole, const Communicator& comm) {
    const Share share(whole.size(1), comm);
    return whole.detach().narrow(1, share.begin, share.count);
  };
  const Slicer flat = [](const torch::Tensor& whole, const Communicator& comm) {
    const Share share(35, comm);
    return whole.detach().flatten(0, 1).narrow(0, share.begin, share.count);
  };
  // Halves are exact in any order of operations, so the unsharded optimizer is a bitwise oracle.
  const optim::AdamOptions options = optim::AdamOptions().betas({0.5, 0.5});
  const torch::Tensor gradient = torch::arange(35.0).view({7, 5});
  const torch::Tensor weight = torch::zeros({7, 5});
  optim::Adam whole(Parameters{weight}, options);
  weight.mutable_grad() = gradient;
  whole.step();

  on_ranks(std::min(size, 2), [&](const Communicator& comm) {
    const torch::Tensor own_weight = torch::zeros({7, 5});
    const torch::Tensor slice = columns(own_weight, comm);
    optim::Adam adam(Parameters{slice}, options);
    slice.mutable_grad() = columns(gradient, comm);
    adam.step();
    own_weight.copy_(weight);
    EXPECT_THAT(save(comm, path, State().track("w", own_weight).track("adam", adam)).differing,
                IsEmpty());
  });
  for (const Slicer& slicer : {columns, flat}) {
    on_ranks(std::min(size, 3), [&](const Communicator& comm) {
      const torch::Tensor slice = slicer(weight, comm);
      optim::Adam adam(Parameters{slice});
      load(comm, path, State().track("w", weight).track("adam", adam), {.world = Match::lenient});
      EXPECT_TRUE(torch::equal(moments_of(adam, slice), slicer(moments_of(whole, weight), comm)));
    });
  }
}

/// Some of six layers, numbered from 0 as a stage's Sequential numbers them.
struct Stage {
  Stage(int first_layer, int layers) {
    for (int i = 0; i < layers; ++i) {
      torch::manual_seed(static_cast<std::uint64_t>(first_layer) + static_cast<std::uint64_t>(i));
      model->push_back(torch::nn::Linear(3, 3));
    }
    optimizer = std::make_shared<optim::AdamW>(model->parameters());
    const auto global_key = [first_layer](const std::string& key) {
      return "layers." + std::to_string(first_layer + std::stoi(key)) + key.substr(key.find('.'));
    };
    state.track("model", model, {.map_key = global_key}).track("optimizer", optimizer);
  }

  void step() const {
    for (const torch::Tensor& parameter : model->parameters())
      parameter.mutable_grad() = parameter.detach().cos();
    optimizer->step();
  }

  torch::nn::Sequential model;
  std::shared_ptr<optim::AdamW> optimizer;
  State state;
};

TEST_F(Optimizers, TwoPipelineStagesLoadAsThree) {
  if (size < 3) GTEST_SKIP() << "needs three stages";
  const Stage saved(3 * (rank % 2), 3);
  saved.step();
  EXPECT_THAT(save(world, path, saved.state).differing, IsEmpty());

  on_ranks(3, [&](const Communicator& comm) {
    const Stage expected(2 * rank, 2);
    expected.step();
    Stage resumed(2 * rank, 2);
    const LoadReport report = load(comm, path, resumed.state, {.world = Match::lenient});
    EXPECT_THAT(report.restored, Contains("optimizer/model.layers.5.bias.exp_avg"));
    EXPECT_TRUE(same_tensors(resumed.model->parameters(), expected.model->parameters()));
    for (std::size_t i = 0; i < 4; ++i) {
      EXPECT_TRUE(torch::equal(moments_of(*resumed.optimizer, resumed.model->parameters()[i]),
                               moments_of(*expected.optimizer, expected.model->parameters()[i])));
    }
  });
}

TEST_F(Optimizers, ThePlateauSchedulerAndTheLossScalerResume) {
  Net net(1);
  optim::SGD sgd(net.untied_parameters(), 1.0);
  PlateauScheduler plateau(sgd, {.factor = 0.5, .patience = 2, .cooldown = 1});
  LossScaler scaler({.growth_interval = 3});
  State state = State()
                    .track("model", net)
                    .track("sgd", sgd)
                    .track("plateau", plateau)
                    .track("scaler", scaler);
  const auto run = [&](int steps) {
    std::vector<double> history;
    for (int step = 0; step < steps; ++step) {
      plateau.step(1);
      scaler.update(step != 4);
      history.insert(history.end(),
                     {sgd.param_groups()[0].options().get_lr(), scaler.current_scale()});
    }
    return history;
  };
  run(4);
  save(world, path, state);
  const std::vector<double> expected = run(10);
  plateau.step(0);
  load(world, path, state);
  EXPECT_EQ(run(10), expected);
}

TEST_F(Optimizers, UnscalingGivesTheTrueGradientsAndNoticesOverflow) {
  Net net(1);
  optim::SGD sgd(net.parameters(), 1.0);
  net.loss(0).backward();
  const torch::Tensor expected = net.first->weight.grad().clone();
  sgd.zero_grad();
  const LossScaler scaler;
  scaler.scale(net.loss(0)).backward();
  EXPECT_TRUE(scaler.unscale(sgd));
  EXPECT_TRUE(torch::equal(net.first->weight.grad(), expected));
  net.second->bias.grad()[0].fill_(INFINITY);
  EXPECT_FALSE(scaler.unscale(sgd));
}

TEST_F(Optimizers, ParametersThatShareOnlyTheirMemoryKeepTheirOwnMoments) {
  const torch::Tensor a = torch::ones(3, torch::requires_grad());
  const torch::Tensor b = torch::ones(3, torch::requires_grad());
  b.set_data(a);
  const auto moment = [](optim::Adam& adam, const torch::Tensor& parameter) {
    return static_cast<optim::AdamParamState&>(*adam.state()[parameter.unsafeGetTensorImpl()])
        .exp_avg();
  };
  optim::Adam saved({a, b});
  (a + (2 * b)).sum().backward();
  saved.step();
  save(world, path, State().track("a", a).track("b", b).track("adam", saved));
  optim::Adam loaded({b, a});
  load(world, path, State().track("a", a).track("b", b).track("adam", loaded));
  EXPECT_TRUE(
      same_tensors({moment(loaded, a), moment(loaded, b)}, {moment(saved, a), moment(saved, b)}));
}

TEST_F(Optimizers, ADerivedOneIsRefusedUnlessCastToItsBase) {
  struct Lookahead : optim::Adam {
    using Adam::Adam;
  };
  Net net(1);
  Lookahead derived(net.untied_parameters());
  EXPECT_THAT(agreed_error<UsageError>([&] {
                save(world, path, State().track("model", net).track("optimizer", derived));
              }),
              HasSubstr("make it a relight::Stateful"));
  EXPECT_NO_THROW(
      save(world, path,
           State().track("model", net).track("optimizer", static_cast<optim::Adam&>(derived))));
}

}  // namespace
}  // namespace relight::testing
