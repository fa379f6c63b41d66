#include <iostream>
#include <random>

#include "base/host.hpp"
#include "base/text.hpp"
#include "bench/options.hpp"
#include "bench/session.hpp"
#include "comm/agreement.hpp"
#include "comm/shuffle.hpp"
#include "mpi/version.hpp"
#include "relight/log.hpp"
#include "state/json.hpp"
#include "store/directory.hpp"
#include "transfer/settings.hpp"

namespace relight::bench {
namespace {

using namespace detail;

std::string describe_tensors(const std::vector<TensorSpec>& specs) {
  Value::List list;
  for (const TensorSpec& spec : specs) {
    list.emplace_back(Value::Map{{"name", spec.name},
                                 {"dtype", name_of(spec.dtype)},
                                 {"shape", Value::of(spec.shape)},
                                 {"split", Value::of(spec.split)}});
  }
  return to_plain_json(list) + '\n';
}

Results empty_results(const Options& options, const RandomState& data, int ranks) {
  const std::uint64_t bytes = total_bytes(data.specs());
  const std::string& workload = options.like.empty() ? options.workload : options.like;
  return {.about = {{"workload", workload},
                    {"scale", options.scale},
                    {"shards", options.shards},
                    {"device", options.device},
                    {"tensors", data.specs().size()},
                    {"bytes", bytes},
                    {"ranks", ranks},
                    {"host", host_name()},
                    {"mpi", mpi_library_version()}},
          .title = cat(workload, ", ", options.shards, ": ", data.specs().size(), " tensors, ",
                       format_bytes(bytes), ", ", ranks, " ranks"),
          .bytes = bytes,
          .settings = options.settings};
}

void run_round(const Options& options, Session& session, int round) {
  const auto is_against = [&](const char* name) {
    return std::ranges::count(options.against, name) > 0;
  };
  std::vector<std::function<void()>> turns;
  if (is_against("raw")) {
    turns.emplace_back([&] {
      session.measure_ceiling();
      session.measure_copy();
    });
  }
  for (const Setting& setting : options.settings)
    turns.emplace_back([&] { session.measure(setting); });
  if (!options.other_file.empty()) {
    turns.emplace_back([&] {
      session.measure_loads("relight, other file", options.other_file, options.settings.front());
    });
  }
  if (is_against("hdf5")) turns.emplace_back([&] { session.measure_plain_hdf5(); });
  if (is_against("fio")) turns.emplace_back([&] { session.measure_fio(); });
  // A time depends on what ran before. The first round keeps the order, which the table then has.
  if (round > 0) std::ranges::shuffle(turns, std::mt19937(static_cast<unsigned>(round)));
  for (const auto& turn : turns) turn();
  session.measure_end_step();
}

void write_results(const Options& options, const Results& results) {
  if (!options.json_file.empty()) replace_file(options.json_file, to_json(results));
  if (!options.csv_file.empty()) replace_file(options.csv_file, to_csv(results));
  if (!options.plot_file.empty()) replace_file(options.plot_file, to_svg(results));
}

void run(Group& group, const Options& options) {
  // The sweep alone decides the settings.
  for (const char* name : io_variables) ::unsetenv(name);
  for (Setting setting : options.settings) settle_io_options(group, setting.io, setting.tuning);
  const int local_rank = place_on_host(group, detail::host_identity()).rank;
  std::unique_ptr<RandomState> data;
  std::vector<TensorSpec> specs =
      options.like.empty() ? make_workload(options.workload, options.scale, options.shards)
                           : read_workload(group, options.like, options.scale, options.shards);
  on_all(group, [&] {
    data = std::make_unique<RandomState>(std::move(specs), MPI_COMM_WORLD);
    if (options.device == "cuda") data->move_to_gpu(local_rank);
  });
  Results results = empty_results(options, *data, group.size());
  on_root(group, [&] {
    if (!options.tensors_file.empty())
      replace_file(options.tensors_file, describe_tensors(data->specs()));
  });
  if (!options.keep_file.empty()) {
    save(MPI_COMM_WORLD, options.keep_file, State().track("state", *data));
    return;
  }

  Session session(group, options.directory, *data, {options.tasks.begin(), options.tasks.end()},
                  results);
  // After each round, so that a bad path shows early and a time limit leaves something.
  for (int round = 0; round < options.rounds; ++round) {
    run_round(options, session, round);
    on_root(group, [&] { write_results(options, results); });
  }
  if (group.is_root()) std::cout << to_table(results) << std::flush;
}

}  // namespace
}  // namespace relight::bench

int main(int argc, char** argv) try {
  using namespace relight;
  const MpiSession mpi(argc, argv);
  const Communicator world(MPI_COMM_WORLD);
  const auto options = bench::parse_options(argc, argv, world.rank() == 0);
  if (const int* status = std::get_if<int>(&options)) return *status;
  set_log_handler([](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) std::cerr << "relight-bench: " << line << '\n';
  });
  try {
    return detail::with_group(world, detail::Call::Kind::other, [&](detail::Group& group) {
      bench::run(group, std::get<bench::Options>(options));
      return 0;
    });
  } catch (const Error& error) {
    if (world.rank() == 0) std::cerr << "relight-bench: " << error.what() << '\n';
    return 1;
  }
} catch (const std::exception& error) {
  std::cerr << "relight-bench: " << error.what() << '\n';
  return 1;
}
