#include "bench/options.hpp"

#include <CLI/CLI.hpp>

#include "base/text.hpp"
#include "bench/session.hpp"

namespace relight::bench {
namespace {

using Words = std::vector<std::string>;

struct Sweep {
  Words modes = {"direct", "gather", "collective"};
  Words alignments;
  std::vector<int> threads;
  Words hints;
};

/// Each setting once for each value. Where `change` has no effect, it stays one setting.
template <class T, class Change>
void multiply(std::vector<Setting>& settings, const std::vector<T>& values, Change change) {
  if (values.empty()) return;
  std::vector<Setting> product;
  for (const Setting& setting : settings) {
    for (const T& value : values) {
      Setting changed = setting;
      change(changed, value);
      if (std::ranges::count(product, changed.label(), &Setting::label) == 0)
        product.push_back(changed);
    }
  }
  settings = std::move(product);
}

std::vector<Setting> expand(const Sweep& sweep) {
  std::vector<Setting> settings(1);
  multiply(settings, sweep.modes,
           [](Setting& setting, const std::string& mode) { setting.io = parse_io(mode); });
  multiply(settings, sweep.alignments, [](Setting& setting, const std::string& size) {
    setting.tuning.alignment_bytes = detail::parse_bytes(size);
    if (!setting.tuning.alignment_bytes)
      throw CLI::ValidationError("--alignment", detail::quote(size) + " is not a size like 1MiB");
  });
  multiply(settings, sweep.threads, [](Setting& setting, int threads) {
    if (setting.io == Io::direct || setting.io == Io::automatic) setting.tuning.threads = threads;
  });
  for (const std::string& hint : sweep.hints) {
    const std::size_t equals = hint.find('=');
    if (equals == std::string::npos || hint.find(';') != std::string::npos) {
      throw CLI::ValidationError("--hint", detail::quote(hint) + " is not like name=value,value");
    }
    const std::string name = hint.substr(0, equals);
    multiply(settings, CLI::detail::split(hint.substr(equals + 1), ','),
             [&](Setting& setting, const std::string& value) {
               if (setting.io == Io::collective || setting.io == Io::automatic ||
                   name.starts_with("striping_"))
                 setting.tuning.hints[name] = value;
             });
  }
  return settings;
}

}  // namespace

std::variant<Options, int> parse_options(int argc, char** argv, bool speak) {
  Options options;
  Sweep sweep;
  CLI::App app(
      "Times saves and loads on a file system, and prints the best of the settings tried. "
      "Launch it as you would your job. Lists are separated by commas.",
      "relight-bench");
  app.option_defaults()->always_capture_default();
  const auto add_list = [&](const char* name, auto& list, const char* help) {
    return app.add_option(name, list, help)->delimiter(',');
  };
  app.add_option("--dir", options.directory, "A directory on the file system to measure")
      ->required();
  auto* workload = app.add_option("--workload", options.workload, "The state")
                       ->check(CLI::IsMember(workload_names));
  app.add_option("--like", options.like,
                 "Instead, the tensors of this checkpoint or run, filled with random data")
      ->excludes(workload);
  app.add_option("--scale", options.scale, "Multiplies its size")->check(CLI::Range(1e-9, 1e3));
  app.add_option("--shards", options.shards, "How the ranks hold it")
      ->check(CLI::IsMember(sharding_names));
  app.add_option("--device", options.device, "Where they hold it")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--rounds", options.rounds, "Each contender runs once a round")
      ->check(CLI::Range(1, 10'000));
  add_list("--cases", options.tasks, "What to time")->check(CLI::IsMember(task_names));
  add_list("--against", options.against, "The raw ceiling, fio, untuned parallel HDF5")
      ->check(CLI::IsMember({"raw", "fio", "hdf5", "none"}));
  add_list("--io", sweep.modes, "Modes to try")
      ->check(CLI::IsMember({"auto", "direct", "gather", "collective"}));
  add_list("--alignment", sweep.alignments, "Alignments to try, such as 4KiB,1MiB");
  add_list("--threads", sweep.threads, "Numbers of threads to try, such as 1,4");
  app.add_option("--hint", sweep.hints,
                 "A hint and its values to try, such as striping_factor=8,32; may be repeated");
  app.add_option("--keep", options.keep_file, "Only save the workload to this file");
  app.add_option("--also-load", options.other_file,
                 "Also time loads of a file that --keep has written");
  app.add_option("--json", options.json_file, "Write the results here");
  app.add_option("--csv", options.csv_file, "Write the results here");
  app.add_option("--plot", options.plot_file, "Write an SVG here");
  app.add_option("--tensors", options.tensors_file, "Write the workload's tensors here, as JSON");
  try {
    app.parse(argc, argv);
    if (std::isnan(options.scale)) throw CLI::ValidationError("--scale", "it is not a number");
    options.settings = expand(sweep);
  } catch (const CLI::ParseError& error) {
    if (speak) app.exit(error);
    return error.get_exit_code() == 0 ? 0 : 2;
  }
  return options;
}

}  // namespace relight::bench
