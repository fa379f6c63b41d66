// Run on 2 ranks, in an empty directory.
#include <fstream>
#include <relight/relight.hpp>

#include "expect.hpp"

using namespace std::chrono_literals;
using relight::DType;
using relight::Entry;
using relight::Placement;
using relight::Value;
using Comm = relight::Communicator;

namespace {

struct Foreign {
  int count = 0;
};

struct Counter final : relight::Generator {
  [[nodiscard]] Value state() const override { return next; }
  void check_state(const Value& state) const override {
    static_cast<void>(state.as<std::uint64_t>());
  }
  void set_state(const Value& state) override { next = state.as<std::uint64_t>(); }
  void reseed(std::uint64_t seed) override { next = seed; }
  std::uint64_t next = 0;
};

struct Averager final : relight::Stateful {
  void declare(const Entry& entry) override {
    entry["weights"].steady().with(Placement::replicated()).track(relight::view(weights, {2, 2}));
    const std::optional<Value> stored = entry["count"].exchange(count);
    expect(stored.has_value() == entry.loading() && entry["count"].name() == "averager/count");
    expect(!entry.placement());
    if (stored) {
      const relight::StoredTensor tensor =
          entry["weights"].stored().value_or(relight::StoredTensor());
      expect(tensor.dtype == DType::float32 && tensor.shape.size() == 2 &&
             entry.stored_keys().size() == 3);
      entry.on_loaded([this, loaded = stored->integer()] { count = loaded; });
      if (count < 0) entry.note_inexact("it counts backwards");
    }
    entry.declare_last([this, entry] {
      if (const auto place = entry.beside(relight::view(weights, {2, 2})))
        place->track(relight::view(sums));
    });
  }
  std::vector<float> weights = {1, 2, 3, 4};
  std::vector<double> sums = {0};
  std::int64_t count = 0;
};

}  // namespace

template <>
struct relight::Adapter<Foreign> {
  static void declare(Foreign& object, const Entry& entry) { entry["count"].track(object.count); }
};

namespace {

template <class Expected>
void expect_error(const std::function<void()>& action) {
  try {
    action();
    expect(false);
  } catch (const Expected& error) {
    const relight::Error& base = error;
    expect(base.on_every_rank() || !base.rank());
  }
}

void values_and_types() {
  Value value = Value::Map{{"list", Value::List{Value(), true, 1, 0.5, "text", Value::Bytes{1}}}};
  const Value::List& list = std::as_const(value).at("list").list();
  expect(list[0].is_null() && list[1].boolean() && list[2].integer() == 1 &&
         list[3].real() == 0.5 && list[4].string() == "text" && list[5].bytes().size() == 1 &&
         value.find("other") == nullptr);
  using Type = Value::Type;
  for (std::size_t i = 0; const Type type : {Type::null, Type::boolean, Type::integer, Type::real,
                                             Type::string, Type::bytes})
    expect(list[i++].type() == type);
  expect(value.type() == Type::map && value.map()["list"].type() == Type::list);
  expect(Value::of(std::vector{1, 2}).as<std::vector<int>>()[1] == 2 && value == Value(value));
  for (const DType dtype : {DType::boolean,
                            DType::uint8,
                            DType::uint16,
                            DType::uint32,
                            DType::uint64,
                            DType::int8,
                            DType::int16,
                            DType::int32,
                            DType::int64,
                            DType::float16,
                            DType::bfloat16,
                            DType::float32,
                            DType::float64,
                            DType::complex32,
                            DType::bcomplex32,
                            DType::complex64,
                            DType::complex128,
                            DType::float8_e5m2,
                            DType::float8_e4m3fn,
                            DType::float8_e5m2fnuz,
                            DType::float8_e4m3fnuz,
                            DType::float8_e8m0fnu,
                            DType::float4_e2m1fn_x2,
                            DType::float8_e5m3fnu}) {
    expect(relight::element_bytes(dtype) > 0 && !relight::name_of(dtype).empty());
  }
  for (const auto io :
       {relight::Io::automatic, relight::Io::direct, relight::Io::gather, relight::Io::collective})
    expect(relight::parse_io(relight::name_of(io)) == io);
  const Placement flat = Placement::flat({4}, 2);
  expect(flat.kind == Placement::Kind::flat && flat.global_shape == relight::Shape{4} &&
         flat.offset[0] == 2);
  expect(Placement::sharded({4}, {2}).kind == Placement::Kind::sharded &&
         Placement::per_rank().kind == Placement::Kind::per_rank &&
         Placement::replicated().kind == Placement::Kind::replicated);
}

/// The numbers are CPython's and NumPy's.
void generators(const Comm& world) {
  relight::PythonRandom python(1);
  expect(python.random() == 0.13436424411240122);
  python.seed(2);
  python.seed(std::vector<std::uint32_t>{1, 2});
  std::vector<int> items = {1, 2, 3};
  python.shuffle(items);
  expect(python.getrandbits(3) < 8 && python.getrandwords(33).size() == 2 &&
         python.randrange(5) < 5 && python.randrange(2, 9, 3) % 3 == 2 &&
         python.uniform(1, 2) >= 1 && python.gauss(5, 0) == 5);
  relight::NumpyRandomState legacy(1);
  legacy.seed(0);
  expect(legacy.random() == 0.5488135039273248 && legacy.normal(5, 0) == 5);
  relight::NumpyPcg64 pcg(0);
  expect(pcg.random() == 0.6369616873214543 && pcg.uniform(1, 2) >= 1 && pcg.random_raw() != 0);
  expect(relight::sample_random(1, 2, 3).state() ==
         relight::NumpyPcg64(relight::sample_seed(1, 2, 3)).state());
  expect(relight::worker_seed(1, 2, 3, 4) != relight::worker_seed(1, 2, 3, 5));

  relight::seed_all(world, 1);
  const Value before = relight::python_random().state();
  {
    const relight::RandomScope scope(relight::State(), 7);
    relight::python_random().random();
    relight::std_engine()();
  }
  expect(relight::python_random().state() == before);
}

void one_file(const Comm& world) {
  Averager averager;
  Foreign foreign{5};
  Counter counter;
  std::mt19937 engine;
  std::normal_distribution<double> normal;
  std::array<int, 2> own = {world.rank(), 7};
  const relight::TensorView view{.data = own.data(),
                                 .dtype = relight::dtype_of<int>(),
                                 .shape = {2},
                                 .strides = {1},
                                 .owner = nullptr,
                                 .version = [] { return 0; }};
  relight::State state;
  state.track("averager", averager)
      .track("counter", counter)
      .track("engine", engine)
      .track("normal", normal);
  state.track("foreign", foreign,
              {.placement_of = [](const std::string&) { return Placement::replicated(); },
               .map_key = [](const std::string& key) { return "my." + key; }});
  state.track("sharded",
              relight::ShardedTensor{
                  .dtype = DType::int32,
                  .shape = {4},
                  .shards = {relight::Shard{.offset = {2 * world.rank()}, .tensor = view}}},
              {.steady = true});
  const relight::IoTuning tuning{.alignment_bytes = 8192,
                                 .threads = 2,
                                 .hints = {{"cb_nodes", "1"}},
                                 .visibility_timeout = 1s,
                                 .collective_timeout = 1min};
  const relight::SaveOptions options{
      .io = relight::Io::direct, .step = 3, .compare_replicas = true, .tuning = tuning};
  state.track("rank", own[0], {.placement = Placement::per_rank()});
  const relight::SaveReport saved = relight::save(world, "a.h5", state, options);
  expect(saved.path == "a.h5" && saved.io == options.io && saved.step == 3 &&
         saved.file_bytes > 0 && saved.seconds >= saved.stall_seconds &&
         !saved.phase_seconds.empty() && saved.finite && saved.differing.empty());
  const relight::PendingSave pending = relight::save_async(
      world, "b.h5", state, options,
      {.overlapped = true, .when_busy = relight::WhenBusy::wait, .memory_bytes = 1 << 20});
  pending.fence();
  expect(!pending.skipped() && pending.wait() && pending.ready() && relight::PendingSave().ready());

  foreign.count = 0;
  const relight::LoadReport report = relight::load(world, "b.h5", state,
                                                   {.io = relight::Io::gather,
                                                    .world = relight::Match::strict,
                                                    .keys = relight::Match::strict,
                                                    .verify = relight::Verify::first,
                                                    .new_ranks = relight::NewRanks::copy_rank_0,
                                                    .require_exact = true,
                                                    .tuning = tuning});
  expect(foreign.count == 5 && report.exact() && report.path == "b.h5" &&
         report.io == relight::Io::gather && report.step == 3 && report.saved_world_size == 2 &&
         report.seconds > 0 && !report.phase_seconds.empty() && !report.restored.empty() &&
         report.remapped.empty() && report.missing.empty() && report.unused.empty() &&
         !report.generators.empty() && report.inexact_because.empty());

  int last = -1;
  relight::State alone;
  alone.track("last", last,
              {.placement = Placement::per_rank(),
               .remap = [](const relight::Remap& remap) -> relight::RankEntry {
                 expect(remap.key.empty() && remap.rank == 0 && remap.world_size == 1);
                 return remap.saved.back();
               }});
  relight::load(Comm::solo(), "a.h5", alone,
                {.world = relight::Match::lenient,
                 .only = {"last"},
                 .renames = {{"rank", "last"}},
                 .verify = relight::Verify::while_reading,
                 .new_ranks = relight::NewRanks::fresh_streams});
  expect(last == 1);

  expect_error<relight::IncompatibleError>([&] { relight::load(world, "a.h5", alone); });
  expect_error<relight::IoError>([&] { relight::load(world, "absent.h5", alone); });
  expect_error<relight::DamagedError>([&] { relight::load(world, "/dev/null", alone); });
  expect_error<relight::UsageError>([&] { alone.track("last", last); });
  alone.track("foreign", foreign, {.map_key = [](const std::string&) -> std::string {
                throw std::logic_error("mine");
              }});
  expect_error<relight::CallbackError>([&] { relight::save(world, "c.h5", alone); });
}

relight::RunOptions run_options(const Comm& world) {
  const std::string file = "config" + std::to_string(world.rank()) + ".json";
  std::ofstream(file) << R"({"lr": 1, "wd": 0})";
  relight::Config config = relight::Config::read(file, {"lr=2"});
  config.set("wd=3");
  expect(config.at("lr") == 2 && config.values.at("wd") == 3 && config.overrides.size() == 2 &&
         config.file.filename() == file);
  return {
      .save_every = relight::Interval{.steps = 2, .time = 1h},
      .save_at = {1},
      .stop_at_step = 3,
      .keep =
          relight::Keep{
              .last = 2, .best = 1, .metric = "sum", .higher_is_better = true, .promote_every = 2},
      .recovery = relight::Recovery{.every = {.steps = 100}, .directory = "scratch"},
      .background = relight::Background{.when_busy = relight::WhenBusy::skip},
      .signals = relight::Signals{.stop = {SIGUSR1}, .save = {SIGUSR2}},
      .end_time = std::chrono::system_clock::now() + 24h,
      .end_margin = 1s,
      .file_name = "at-{step}.h5",
      .config = config,
      .architecture = "none",
      .trial = "1",
      .io = relight::Io::automatic,
      .compare_replicas = true,
      .tuning = {},
      .lock_timeout = 1s};
}

void train(const Comm& world, const relight::Start& start, int status) {
  const auto sampler = std::make_shared<relight::Sampler>(
      world, relight::SamplerOptions{.size = 10,
                                     .global_batch = 4,
                                     .seed = 1,
                                     .order = relight::Order::torch,
                                     .tail = relight::Tail::uneven});
  relight::Streams streams(world, relight::StreamOptions{.count = 3, .seed = 1});
  relight::Run run(world, "run", run_options(world));
  run.track("sampler", sampler).track("streams", streams);
  const relight::ResumeReport report = run.resume({.from = start,
                                                   .world = relight::Match::strict,
                                                   .keys = relight::Match::strict,
                                                   .renames = {},
                                                   .verify = relight::Verify::first,
                                                   .new_ranks = relight::NewRanks::fresh_streams,
                                                   .require_exact = true,
                                                   .initial_weights = "",
                                                   .weights = {"model"}});
  expect(report.resumed == report.load.has_value() && report.step == run.step() &&
         report.skipped.empty() && report.changed_config.empty());
  relight::StreamSum<double> sum(streams, 1);
  for (relight::StepResult result; !result.stop && run.step() < 4; result = run.end_step()) {
    const std::vector<std::size_t> batch = sampler->next_global();
    sum.clear();
    streams.for_each(run.state(), run.step(), batch, [&](const relight::Stream& stream) {
      sum.add(stream.number, std::vector{static_cast<double>(stream.indices.size())});
    });
    expect(sum.total()[0] == static_cast<double>(batch.size()) && !run.stop_requested());
    {
      const relight::RandomScope scope =
          streams.enter(run.state(), run.step(), streams.options().count - 1);
    }
    run.report("sum", static_cast<double>(run.step()));
    run.fence();
    expect(!result.saved || result.saved->file.step <= run.step());
  }
  const relight::Saved saved = run.save().value_or(relight::Saved());
  const relight::RankedCheckpoint best = saved.best.value_or(relight::RankedCheckpoint());
  expect(best.step == run.step() && best.metric > 0 && best.path == saved.file.path &&
         (status == 0 || !saved.permanent));
  expect(run.train_state().epoch == 1 &&
         run.train_state().samples_seen == sampler->position().samples_seen);
  expect(run.finish() == status &&
         relight::find_checkpoint("run@best").filename() == best.path.filename());
}

void positions(const Comm& world) {
  for (const auto order : {relight::Order::streaming, relight::Order::sequential}) {
    for (const auto tail : {relight::Tail::pad, relight::Tail::drop}) {
      relight::Sampler sampler(world, {.size = 9, .global_batch = 4, .order = order, .tail = tail});
      expect(sampler.next().size() == 2 && sampler.skip() == 2 && sampler.options().size == 9);
      expect(tail == relight::Tail::drop ||
             sampler.position() == relight::Sampler::Position{
                                       .epoch = 0, .batches = 2, .samples = 8, .samples_seen = 8});
    }
  }
  relight::TrainState train{.epoch = 0,
                            .next_iteration = 0,
                            .global_step = 0,
                            .samples_seen = 0,
                            .world_size = 2,
                            .batch_size_per_rank = 2,
                            .accumulation_step = 0,
                            .best_metric = 1.5,
                            .extras = {{"a", 1}}};
  train.advance(relight::TrainState::Iteration{
      .samples = 4, .iterations_per_epoch = 1, .iterations_per_step = 1});
  expect(train.epoch == 1 && relight::TrainState::from_value(train.to_value()) == train);
  using relight::Start;
  for (const Start& start : {Start::latest(), Start::best(), Start::latest_permanent(),
                             Start::at_or_before(3), Start::file("a.h5")})
    expect(Start::parse(start.text()) == start);

  const relight::Streams one(Comm::solo(), {});
  relight::StreamSum<float> sum(one, 1);
  const std::vector<float> part = {2};
  sum.add_parts(0, std::vector<std::span<const float>>{part});
  expect(sum.total()[0] == 2);
}

}  // namespace

int main(int argc, char** argv) {
  relight::catch_signals();
  const relight::MpiSession mpi(argc, argv);
  const Comm world(MPI_COMM_WORLD);
  expect(world.size() == 2);
  relight::set_log_handler(relight::LogHandler([](relight::LogLevel level, std::string_view line) {
    expect((level == relight::LogLevel::info || level == relight::LogLevel::warning) &&
           !line.empty());
  }));
  values_and_types();
  generators(world);
  one_file(world);
  train(world, relight::Start::latest(), relight::Run::requeue_status);
  train(world, relight::Start::best(), 0);
  positions(world);
}
