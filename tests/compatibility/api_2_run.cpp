// Uses the second release's options of runs, loads and samplers. It must keep compiling and running
// as it is.
#include <iostream>
#include <relight/relight.hpp>

#include "api_1/expect.hpp"

namespace {

void take_over_and_resume(const relight::Communicator& solo) {
  std::vector<float> weights = {1, 2};
  std::vector<float> head = {3};
  const relight::Local local = {.every = {.steps = 1}, .directory = "api-2-options/memory"};
  {
    relight::Run run(solo, "api-2-options/run",
                     {.save_every = {.automatic = true},
                      .local = local,
                      .time_between_failures = std::chrono::hours(1)});
    run.track("weights", relight::view(weights)).track("head", relight::view(head));
    expect(!run.resume().local);
    run.set_step(10);
    expect(run.end_step(true).saved.has_value() && run.step() == 11 && run.finish() == 0);
  }

  std::vector<double> wide(2);
  head[0] = 4;
  relight::Run run(solo, "api-2-options/run");
  run.track("weights", relight::view(wide)).track("head", relight::view(head));
  expect(run.resume({.exclude = {"head"}, .dtypes = relight::Match::lenient}).step == 11);
  expect(wide[1] == 2 && head[0] == 4);

  const relight::LoadReport report = relight::load(solo, "api-2-options/run", run.state(),
                                                   {.settings = relight::Settings::new_ones,
                                                    .exclude = {"head"},
                                                    .dtypes = relight::Match::lenient});
  expect(report.excluded.size() == 1 && report.converted.size() == 1);
  expect(report.overwritten_settings.empty());

  const relight::CheckpointFile file("api-2-options/run");
  const relight::ReadOptions second = {.offset = {1}};
  file.read("weights", relight::view(head), second);
  expect(head[0] == 2 && file.contains("head", 0) && file.describe("head", 0).has_value());
  expect(file.tensor("head", 0).shape.size() == 1);
}

void sample(const relight::Communicator& solo) {
  const relight::Source retired = {.size = 5, .weight = 0};
  relight::Sampler mixture(solo, {.global_batch = 2, .sources = {retired, {.size = 9}}});
  expect(mixture.locate(mixture.next().front()).source == 1);
  expect(mixture.locate(6) == relight::Sampler::Sample{.source = 1, .index = 1});

  relight::Sampler whole(solo, {.size = 3, .global_batch = 2, .drop_last = true});
  expect(whole.next().size() == 2 && whole.next().size() == 2);
}

}  // namespace

int main() {
  try {
    std::filesystem::remove_all("api-2-options");
    take_over_and_resume(relight::Communicator::solo());
    sample(relight::Communicator::solo());
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
