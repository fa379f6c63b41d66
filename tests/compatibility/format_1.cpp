// `format_1 check DIRECTORY` on 2 ranks loads what `format_1 write DIRECTORY` has written, and
// compares every bit. The files in format_1/ are from the first release. Never change or rewrite
// them, nor what this program expects of them.
#include <cmath>
#include <iostream>
#include <relight/relight.hpp>

namespace {

using namespace relight;
using Bytes = std::vector<std::uint8_t>;

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("not as it was saved: " + what);
}

/// Each kind of entry. A `blank` one has other contents, to be loaded into.
struct Sample {
  Sample(const Communicator& world, bool blank)
      : rank(world.rank()),
        sampler(world, {.size = 100, .global_batch = 7, .seed = blank ? 0U : 3U}) {
    for (int number = 0; number <= static_cast<int>(DType::float4_e2m1fn_x2); ++number) {
      const auto dtype = static_cast<DType>(number);
      add_tensor(std::string(name_of(dtype)), dtype, {2, 3}, blank ? 0 : number + 1, {});
    }
    const int own = blank ? 0 : 50 + rank;
    add_tensor("scalar", DType::int64, {}, blank ? 0 : 30, {});
    add_tensor("empty", DType::float32, {0, 4}, 0, {});
    add_tensor("a/b %\xff", DType::uint8, {1}, blank ? 0 : 31, {});
    add_tensor("columns", DType::int16, {4, 3}, own, Placement::sharded({4, 6}, {0, 3 * rank}));
    add_tensor("flat", DType::int16, {3}, own, Placement::flat({2, 3}, 3 * rank));
    add_tensor("ragged", DType::int32, {1 + rank}, own, Placement::per_rank());
    add_tensor("differing", DType::int8, {5}, own, Placement::replicated());
    state.track("tied", view(tensors.at("uint8"), {2, 3}));
    state.track("values", values)
        .track("own_value", own_value, {.placement = Placement::per_rank()});
    state.track("sampler", sampler)
        .track("pcg", pcg)
        .track("legacy", legacy)
        .track("twister", twister);
    if (blank) return;

    values = Value::List{Value(),
                         true,
                         INT64_MIN,
                         UINT64_MAX,
                         0.1,
                         -0.0,
                         NAN,
                         -INFINITY,
                         "naïve",
                         "\xff",
                         Value::Bytes{0, 255},
                         Value::Map{{"$float", "nan"}, {"\xfe", Value::List{}}}};
    own_value = rank;
    for (int i = 0; i < 17; ++i) sampler.next();
    pcg.reseed(rank + 1);
    legacy.seed(rank + 2);
    legacy.normal();
    twister.discard(700 + rank);
  }

  void add_tensor(const std::string& name, DType dtype, const Shape& shape, int seed,
                  const Placement& placement) {
    std::size_t size = element_bytes(dtype);
    for (const std::int64_t extent : shape) size *= extent;
    Bytes& bytes = tensors[name] = Bytes(size);
    std::mt19937 engine(seed);
    for (std::uint8_t& byte : bytes) byte = engine() % (dtype == DType::boolean ? 2 : 256);
    state.track(name, TensorView{bytes.data(), dtype, shape}, {.placement = placement});
  }

  int rank;
  std::map<std::string, Bytes> tensors;
  Value values;
  int own_value = -1;
  Sampler sampler;
  NumpyPcg64 pcg;
  NumpyRandomState legacy;
  std::mt19937 twister;
  State state;
};

std::pair<double, std::uint64_t> process_draws() {
  return {python_random().gauss(), std_engine()()};
}

void seed_process(const Communicator& world) {
  seed_all(world, 9);
  process_draws();
}

void check_state(const Communicator& world, const std::filesystem::path& path, Io io) {
  Sample expected(world, false);
  seed_process(world);
  const auto draws = process_draws();
  Sample loaded(world, true);
  const LoadReport report = load(world, path, loaded.state, {.io = io});
  expect(report.step == 12 && report.exact(), "the report");
  for (const auto& [name, bytes] : expected.tensors) expect(loaded.tensors.at(name) == bytes, name);
  expect(loaded.values == expected.values && loaded.own_value == world.rank(), "the values");
  expect(loaded.sampler.next() == expected.sampler.next(), "the sampler");
  expect(loaded.pcg.random() == expected.pcg.random() &&
             loaded.legacy.normal() == expected.legacy.normal() &&
             loaded.twister() == expected.twister() && process_draws() == draws,
         "the generators");
}

/// Resumes, and trains up to `last_step`.
ResumeReport train(const Communicator& world, const std::filesystem::path& directory,
                   std::int64_t last_step) {
  Run run(world, directory,
          {.save_every = {.steps = 1},
           .keep = {.last = 1, .metric = "loss"},
           .config = {.values = Value::Map{{"lr", 0.5}}}});
  std::vector<std::int64_t> weights(1);
  const ResumeReport report = run.track("model", view(weights)).resume();
  expect(weights[0] == 10 * report.step && report.changed_config.empty(), "the run");
  while (run.step() < last_step) {
    weights[0] += 10;
    run.report("loss", static_cast<double>(run.step()));
    const std::optional<Saved> saved = run.end_step().saved;
    expect(saved && saved->best && saved->best->step == 1, "the best checkpoint");
  }
  run.finish();
  return report;
}

}  // namespace

int main(int argc, char** argv) try {
  const MpiSession mpi(argc, argv);
  const Communicator world(MPI_COMM_WORLD);
  const std::vector<std::string> words(argv, argv + argc);
  const std::filesystem::path directory = words.at(2);
  if (words.at(1) == "write") {
    train(world, directory / "run", 3);
    const Sample sample(world, false);
    seed_process(world);
    save(world, directory / "state.h5", sample.state, {.step = 12});
    return 0;
  }
  for (const Io io : {Io::direct, Io::gather, Io::collective})
    check_state(world, directory / "state.h5", io);
  expect(train(world, directory / "run", 4).step == 3, "the latest step");
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
