// Uses what the second release added to relight::core. It must keep compiling and running as it is.
#include <iostream>
#include <relight/relight.hpp>

namespace {

bool works() {
  const auto solo = relight::Communicator::solo();
  std::filesystem::remove_all("api-2-run");
  std::vector<float> weights = {1, 2, 3, 4};
  std::int64_t epoch = 5;
  relight::RunOptions options;
  options.keep.metric = "loss";
  options.save_on_improvement = true;
  relight::Run run(solo, "api-2-run", options);
  run.track("weights", relight::view(weights, {2, 2})).track("epoch", epoch);
  run.resume({.settings = relight::Settings::saved});
  run.report("loss", 0.5);
  run.request_stop();
  while (!run.end_step().stop) continue;
  if (run.finish() != relight::Run::requeue_status) return false;

  const relight::CheckpointFile file("api-2-run@best");
  std::vector<float> row(2);
  file.read("weights", relight::view(row, {1, 2}),
            {.offset = {1, 0}, .rank = 0, .verify_slices = true});
  relight::State state = relight::State().track("epoch", epoch);
  return row[1] == 4 && file.step() == 1 && file.world_size() == 1 &&
         file.path().extension() == ".h5" && file.metrics().at("loss") == 0.5 &&
         file.config().map().empty() && !file.names().empty() && file.contains("epoch") &&
         !file.is_per_rank("epoch") && file.value("epoch").integer() == 5 &&
         file.describe("weights").has_value() && file.tensor("weights").shape.size() == 2 &&
         relight::load(solo, "api-2-run@best", state, {.only = {"epoch"}}).step == 1;
}

}  // namespace

int main() {
  try {
    return works() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
