#include <numeric>

#include "probe.hpp"

namespace relight::testing {
namespace {

/// The checkpoint that test_format.py expects.
struct Sample final : Stateful {
  explicit Sample(const Communicator& comm) : rank(comm.rank()), size(comm.size()) {
    std::iota(matrix.begin(), matrix.end(), 0.0F);
  }

  void declare(const Entry& entry) override {
    const std::int64_t begin = 500 * rank / size;
    const std::int64_t count = (500 * (rank + 1) / size) - begin;
    entry["columns"]
        .with(Placement::sharded({600, 500}, {0, begin}))
        .track(TensorView{matrix.data() + begin, DType::float32, {600, count}, {500, 1}});
    entry["embedding"].track(view(matrix, {600, 500}));
    entry["head"].track(view(matrix, {600, 500}));
    entry["a/b"].track(TensorView{&rank_count, DType::int64});
    entry["empty"].track(TensorView{nullptr, DType::float64, {0, 3}});
    entry["statistics"].track(view(statistics));
    entry["own"].with(Placement::per_rank()).track(view(own));
    entry["notes"].track(notes);
  }

  std::int64_t rank;
  std::int64_t size;
  std::int64_t rank_count = size;
  std::vector<float> matrix = std::vector<float>(600UL * 500);
  std::vector<double> statistics = {static_cast<double>(rank), 0.5};
  std::vector<std::int16_t> own = std::vector<std::int16_t>(static_cast<std::size_t>(rank) + 1, 7);
  Value notes =
      Value::Map{{"rate", 0.1}, {"best", INFINITY}, {"name", "é"}, {"raw", Value::Bytes{0, 255}}};
};

Value save_sample(const Communicator& world, const Value& arguments) {
  Sample sample(world);
  SaveOptions options{.io = parse_io(arguments.at("io").string()), .step = 500};
  options.tuning.alignment_bytes = arguments.at("alignment").as<std::uint64_t>();
  return save(world, arguments.at("path").string(), State().track("model", sample), options)
      .file_bytes;
}

Value load_sample(const Communicator& world, const Value& arguments) {
  Sample sample(world);
  return load(world, arguments.at("path").string(), State().track("model", sample),
              {.only = {"model"}})
      .step;
}

/// One of every generator, on which a list of calls is made.
struct Generators {
  Value call(const std::string& name, const Value::List& with) {
    const auto integer = [&](std::size_t i) { return with.at(i).integer(); };
    const auto real = [&](std::size_t i) { return with.at(i).real(); };
    if (name == "python.seed") python.seed(integer(0));
    if (name == "python.seed_words") python.seed(with.at(0).as<std::vector<std::uint32_t>>());
    if (name == "python.random") return python.random();
    if (name == "python.uniform") return python.uniform(real(0), real(1));
    if (name == "python.getrandbits") return python.getrandbits(with.at(0).as<int>());
    if (name == "python.getrandwords")
      return Value::of(python.getrandwords(with.at(0).as<std::size_t>()));
    if (name == "python.randrange") return python.randrange(integer(0), integer(1), integer(2));
    if (name == "python.gauss") return python.gauss(real(0), real(1));
    if (name == "python.shuffle") {
      Value::List items = with.at(0).list();
      python.shuffle(items);
      return items;
    }
    if (name == "legacy.seed") legacy.seed(with.at(0).as<std::uint32_t>());
    if (name == "legacy.random") return legacy.random();
    if (name == "legacy.uniform") return legacy.uniform(real(0), real(1));
    if (name == "legacy.normal") return legacy.normal(real(0), real(1));
    if (name == "pcg.seed") pcg.reseed(with.at(0).as<std::uint64_t>());
    if (name == "pcg.random") return pcg.random();
    if (name == "pcg.uniform") return pcg.uniform(real(0), real(1));
    if (name == "python.set_state") python.set_state(with.at(0));
    if (name == "save") {
      save(Communicator::solo(), with.at(0).string(),
           State().track("legacy", legacy).track("pcg", pcg));
    }
    return {};
  }

  PythonRandom& python = python_random();
  NumpyRandomState legacy;
  NumpyPcg64 pcg;
};

Value draw(const Communicator& /*world*/, const Value& calls) {
  Generators generators;
  Value::List results;
  for (const Value& call : calls.list()) {
    results.push_back(generators.call(call.list().at(0).string(), call.list().at(1).list()));
  }
  return results;
}

/// For each case, this rank's samples in each of three epochs.
Value sample_epochs(const Communicator& world, const Value& cases) {
  Value::List results;
  for (const Value& given : cases.list()) {
    const std::map<std::string, Tail> tails = {
        {"pad", Tail::pad}, {"drop", Tail::drop}, {"uneven", Tail::uneven}};
    Sampler sampler(world,
                    {.size = given.at("size").as<std::size_t>(),
                     .global_batch = given.at("batch").as<std::size_t>(),
                     .seed = given.at("seed").as<std::uint64_t>(),
                     .order = given.at("shuffle").boolean() ? Order::torch : Order::sequential,
                     .tail = tails.at(given.at("tail").string())});
    std::vector<std::vector<std::size_t>> epochs(3);
    while (sampler.position().epoch < 3) {
      auto& epoch = epochs[static_cast<std::size_t>(sampler.position().epoch)];
      std::ranges::copy(sampler.next(), std::back_inserter(epoch));
    }
    results.push_back(Value::of(epochs));
  }
  return results;
}

Value first_batch(const Communicator& world, const Value& given) {
  return Value::of(
      Sampler(world, {.size = given.at("size").as<std::size_t>(), .global_batch = 100, .seed = 3})
          .next());
}

/// Saves a step for each loss. The weights are the step, or NaN where the loss is null.
Value make_run(const Communicator& world, const Value& given) {
  RunOptions options{.save_every = {.steps = 1},
                     .keep = {.last = given.at("last").as<int>(), .metric = "loss"}};
  options.config.values = given.at("config");
  if (given.at("recovery").boolean()) std::swap(options.save_every, options.recovery.every);
  std::vector<float> weights(given.at("weights").as<std::size_t>());
  std::vector<float> own(3, static_cast<float>(world.rank()));
  Run run(world, given.at("directory").string(), options);
  run.track("w", view(weights)).track("own", view(own), {.placement = Placement::per_rank()});
  run.resume();
  for (const Value& loss : given.at("losses").list()) {
    weights[0] = loss.is_null() ? NAN : static_cast<float>(run.step() + 1);
    run.report("loss", loss.is_null() ? NAN : loss.real());
    run.end_step();
  }
  return run.finish();
}

}  // namespace
}  // namespace relight::testing

int main(int argc, char** argv) {
  using namespace relight::testing;
  return run_probe(argc, argv,
                   {{"save_sample", save_sample},
                    {"load_sample", load_sample},
                    {"draw", draw},
                    {"sample_epochs", sample_epochs},
                    {"first_batch", first_batch},
                    {"make_run", make_run}});
}
