#include "models.hpp"

namespace relight::testing {
namespace {

/// Large enough to be copied late, with buffers that the forward pass changes.
class OverlappedSaves : public MpiTest {
 protected:
  OverlappedSaves() {
    state.track("model", model).track("optimizer", optimizer);
    backward();
    optimizer.step();
  }

  static torch::nn::Sequential make_model() {
    torch::manual_seed(1);
    torch::nn::Sequential layers(torch::nn::Linear(8, 20'000), torch::nn::BatchNorm1d(20'000));
    return layers;
  }

  void backward() {
    model->forward(torch::linspace(-1, 1, 32).view({4, 8})).sin().sum().backward();
  }

  std::vector<torch::Tensor> copy_of_all() {
    std::vector<torch::Tensor> all = model->buffers();
    for (const torch::Tensor& parameter : model->parameters()) {
      all.push_back(parameter);
      all.push_back(moments_of(parameter).exp_avg());
    }
    for (torch::Tensor& tensor : all) tensor = tensor.detach().clone();
    return all;
  }

  torch::optim::AdamParamState& moments_of(const torch::Tensor& parameter) {
    return static_cast<torch::optim::AdamParamState&>(
        *optimizer.state().at(parameter.unsafeGetTensorImpl()));
  }

  torch::nn::Sequential model = make_model();
  torch::optim::Adam optimizer{model->parameters()};
  State state;
};

TEST_F(OverlappedSaves, HoldTheStepAtWhichTheyBegan) {
  const std::vector<torch::Tensor> before = copy_of_all();
  const PendingSave pending = save_async(world, path, state, {}, {.overlapped = true});
  backward();
  pending.fence();
  optimizer.step();
  pending.wait();
  EXPECT_FALSE(same_tensors(copy_of_all(), before));
  load(world, path, state);
  EXPECT_TRUE(same_tensors(copy_of_all(), before));
}

TEST_F(OverlappedSaves, FailIfAParameterOrAMomentChangesBeforeTheFence) {
  const auto error_after = [&](const std::function<void()>& change) {
    const PendingSave pending = save_async(world, path, state, {}, {.overlapped = true});
    if (is_last) change();
    pending.fence();
    return agreed_error<UsageError>([&] { pending.wait(); });
  };
  EXPECT_THAT(error_after([&] { moments_of(model->parameters()[0]).exp_avg().mul_(1); }),
              HasSubstr("optimizer/model.0.weight.exp_avg changed"));
  EXPECT_THAT(error_after([&] { optimizer.step(); }), HasSubstr("model/0.weight changed"));
  EXPECT_FALSE(std::filesystem::exists(path));
}

}  // namespace
}  // namespace relight::testing
