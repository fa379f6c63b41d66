// Fine-tuning with LibTorch, which the second release has begun. Never change it.
//
// `run_2 write DIR` made run_2/libtorch, and `run_2 check DIR` must pass for ever, on a copy.
#include <torch/nn/module.h>

#include <iostream>
#include <relight/torch.hpp>

#include "api_1/expect.hpp"

namespace {

struct Model : torch::nn::Module {
  at::Tensor base = register_parameter("base", at::ones({2}), /*requires_grad=*/false);
  at::Tensor thawed = register_parameter("thawed", at::ones({2}), /*requires_grad=*/false);
  at::Tensor head = register_parameter("head", at::ones({2}));
};

relight::Sampler mixture() {
  return {relight::Communicator::solo(),
          {.global_batch = 4, .seed = 1, .sources = {{.size = 5}, {.size = 9, .weight = 3}}}};
}

void launch(bool writes, const std::string& directory) {
  Model model;
  relight::Sampler sampler = mixture();
  relight::Run run(relight::Communicator::solo(), directory);
  run.track("model", relight::Trainable(model)).track("sampler", sampler);
  const relight::ResumeReport report = run.resume();
  if (writes) {
    model.thawed.add_(1).set_requires_grad(true);
    model.head.detach().add_(2);
    model.eval();
    sampler.next();
  } else {
    expect(report.step == 1 && !relight::CheckpointFile(directory).contains("model/base"));
    expect(model.thawed.equal(model.base * 2) && model.head.equal(model.base * 3));
    expect(model.thawed.requires_grad() && !model.base.requires_grad());
    expect(mixture().next() != sampler.next() && sampler.position().samples_seen == 8);
  }
  run.end_step();
  expect(run.finish() == 0);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    expect(argc == 3);
    launch(std::string(argv[1]) == "write", argv[2]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
