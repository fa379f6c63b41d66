// Trains a small GPT on any text file. Kill it whenever you like: the same command goes on from
// the latest checkpoint, and ends with the same bits as if nothing had happened.
#include <iostream>
#include <relight/torch.hpp>

#include "corpus.hpp"
#include "data_parallel.hpp"
#include "flags.hpp"
#include "gpt.hpp"

namespace {

relight::Config read_config(const Flags& flags) {
  if (!flags.config.empty()) return relight::Config::read(flags.config, flags.overrides);
  using Map = relight::Value::Map;
  const Map model = {{"type", "gpt"}, {"context", 64}, {"width", 64},
                     {"heads", 4},    {"layers", 2},   {"dropout", 0.1}};
  relight::Config config{Map{{"model", model}, {"optim", Map{{"lr", 0.005}}}}};
  for (const std::string& assignment : flags.overrides) config.set(assignment);
  return config;
}

GptSize size_of(const relight::Value& model) {
  const GptSize size{model.at("context").integer(), model.at("width").integer(),
                     model.at("heads").integer(), model.at("layers").integer(),
                     model.at("dropout").real()};
  if (std::min({size.context, size.width, size.heads, size.layers}) < 1 ||
      size.width % size.heads != 0) {
    throw relight::UsageError("the model's sizes must be positive, and its heads divide its width");
  }
  return size;
}

std::ofstream open_trace(const std::filesystem::path& directory, int rank) {
  std::ofstream trace;
  if (directory.empty()) return trace;
  std::filesystem::create_directories(directory);
  trace.open(directory / ("rank-" + std::to_string(rank) + ".txt"), std::ios::app);
  if (!trace) throw std::runtime_error("cannot write a trace in " + directory.string());
  return trace;
}

void write_trace(std::ofstream& trace, std::int64_t step, std::int64_t epoch,
                 const std::vector<std::size_t>& indices) {
  if (!trace.is_open()) return;
  for (const std::size_t index : indices) trace << step << ' ' << epoch << ' ' << index << '\n';
  if (!trace.flush()) throw std::runtime_error("cannot write the trace");
}

double validate(Gpt& model, const Corpus& corpus, const relight::State& state) {
  // Whatever validation draws, training goes on with the numbers that it would have had.
  const relight::RandomScope scope(state);
  const torch::NoGradGuard no_gradients;
  model.eval();
  const torch::Tensor loss = model.loss(corpus.validation()) / corpus.validation().size(0);
  model.train();
  return loss.item<double>();
}

int train(const Flags& flags, const relight::Communicator& world) {
  // 1. Build everything as for a fresh start. The weights are the same on every rank, and from
  //    then on each rank draws its own dropout.
  torch::set_num_threads(1);
  torch::manual_seed(flags.seed);
  const relight::Config config = read_config(flags);
  const GptSize size = size_of(config.at("model"));
  Gpt model(size);
  model.to(choose_device(flags.device));
  relight::seed_all(world, flags.seed);

  const Corpus corpus(flags.data, size.context);
  relight::Sampler sampler(world, {.size = corpus.size(),
                                   .global_batch = flags.global_batch,
                                   .seed = flags.seed,
                                   .tail = relight::Tail::uneven});
  DataParallel parallel(model.parameters(), world, flags.shard_optimizer);
  torch::optim::AdamW optimizer(parallel.slices());
  Schedule schedule(optimizer, config.at("optim.lr").real());
  std::optional<relight::Streams> streams;
  if (flags.streams > 0) streams.emplace(world, relight::StreamOptions{flags.streams, flags.seed});
  std::ofstream trace = open_trace(flags.trace, world.rank());

  // 2. Say what the state is, and resume it if there is a checkpoint.
  relight::Run run(
      world, flags.directory,
      {.save_every = {.steps = flags.save_every, .automatic = flags.save_auto},
       .stop_at_step = flags.stop_after,
       .keep = {.last = flags.keep_last,
                .best = flags.keep_best,
                .metric = "val_loss",
                .promote_every = flags.promote_every},
       .background =
           flags.async ? std::optional(relight::Background{.overlapped = true}) : std::nullopt,
       .config = config,
       .trial = flags.trial,
       .io = relight::parse_io(flags.io),
       .local = {.every = {.steps = flags.local_every}, .directory = flags.local_directory}});
  run.track("model", model).track("optimizer", optimizer);
  run.track("schedule", schedule).track("sampler", sampler);
  if (streams) run.track("streams", *streams);
  run.resume({.from = relight::Start::parse(flags.from),
              .world = flags.lenient ? relight::Match::lenient : relight::Match::strict,
              .require_exact = flags.require_exact});

  // 3. Train. The step and the place in the data come from the run and the sampler.
  while (run.step() < flags.steps) {
    const relight::Sampler::Position before = sampler.position();
    const auto loss_of = [&](const std::vector<std::size_t>& indices) {
      write_trace(trace, run.step(), before.epoch, indices);
      return model.loss(corpus.batch(indices));
    };
    if (streams) {
      relight::backward(*streams, run, model, sampler,
                        [&](const relight::Stream& stream) { return loss_of(stream.indices); });
    } else {
      if (const auto indices = sampler.next(); !indices.empty()) loss_of(indices).backward();
      parallel.reduce_gradients(
          static_cast<double>(sampler.position().samples_seen - before.samples_seen));
    }
    parallel.move_gradients_to_slices();
    run.fence();  // a background save may be copying the weights until here
    schedule.step();
    optimizer.step();
    parallel.share_updates();

    if (flags.save_every > 0 && (run.step() + 1) % flags.save_every == 0) {
      const double loss = validate(model, corpus, run.state());
      run.report("val_loss", loss);
      if (world.rank() == 0)
        std::cout << "step " << run.step() + 1 << ": validation loss " << loss << '\n'
                  << std::flush;
    }
    if (run.end_step().stop) break;
  }

  // 4. The last save. The status is 0 when done, and 75 when the job should run again.
  return run.finish();
}

}  // namespace

int main(int argc, char** argv) try {
  relight::catch_signals();  // Slurm's warning may come while the job is still starting
  const relight::MpiSession mpi(argc, argv);
  const relight::Communicator world(MPI_COMM_WORLD);
  const std::variant<Flags, int> flags = parse_flags(argc, argv, world.rank() == 0);
  if (const int* status = std::get_if<int>(&flags)) return *status;
  try {
    return train(std::get<Flags>(flags), world);
  } catch (const relight::Error& error) {
    if (!error.on_every_rank()) throw;
    // One rank can tell it, and all can leave in order.
    if (world.rank() == 0) std::cerr << "relight-train: " << error.what() << '\n';
    return 1;
  }
} catch (const std::exception& error) {
  // This rank may be alone. MpiSession has skipped MPI_Finalize, so the launcher ends the others.
  std::cerr << "relight-train: " << error.what() << '\n';
  return 1;
}
