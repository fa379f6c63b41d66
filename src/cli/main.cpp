#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "format/hdf5.hpp"
#include "mpi/version.hpp"
#include "state/json.hpp"

namespace relight::cli {
namespace {

constexpr const char* footer =
    R"(CHECKPOINT is RUN (its latest), RUN@best, RUN@permanent, RUN@1200 (at or before
that step) or a file.

Exit status: 0 fine; 1 damaged, different, or would not resume; 2 wrong usage;
3 could not read or change something; 4 whole, but with NaN or infinities.)";

std::string version() {
#ifdef RELIGHT_WITHOUT_MPI
  const std::string build = "without MPI, with serial";
#else
  const std::string build = detail::cat("with ", detail::mpi_library_version(), " and parallel");
#endif
  return detail::cat(RELIGHT_VERSION, " (built ", build, " HDF5 ", H5_VERS_MAJOR, '.',
                     H5_VERS_MINOR, '.', H5_VERS_RELEASE, ')');
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", version());
    app_.add_flag("--json", json_, "Print one JSON object");
    app_.require_subcommand(1)->footer(footer);
    add_readers();
    add_check();
    add_writers();
    add_converters();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      return print(chosen_());
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      json_ = std::ranges::count(std::span(argv, argv + argc), std::string_view("--json")) > 0;
      return complain({detail::Failure::Kind::usage, detail::cat(explain(error), " (see --help)")});
    } catch (...) {
      return complain(detail::Failure::current());
    }
  }

 private:
  [[nodiscard]] std::string explain(const CLI::ParseError& error) const {
    if (const auto words = app_.remaining(); app_.get_subcommands().empty() && !words.empty())
      return detail::cat(detail::quote(words.front()), " is no command");
    if (app_.got_subcommand("check") && error.get_name() == "ExtrasError")
      return detail::cat(error.what(), "; put -- before the program");
    return error.what();
  }

  CLI::App& add(const char* name, const char* help, const char* operand,
                std::function<Result()> command) {
    CLI::App& app = *app_.add_subcommand(name, help);
    app.add_option(operand, operand_)->required()->type_name("");
    app.add_flag("--json", json_, "Print one JSON object");
    app.callback([this, command = std::move(command)] { chosen_ = command; });
    return app;
  }

  void add_readers() {
    add("ls", "List the checkpoints, and why each is kept", "RUN", [this] {
      return list_run(operand_, plot_);
    }).add_flag("--plot", plot_, "Draw the metrics by step, what is kept, and the restarts");
    add("show", "Show the tree of entries", "CHECKPOINT",
        [this] { return show_checkpoint(operand_); });
    add("log", "Show the run's history", "RUN", [this] { return show_history(operand_); });
    add("verify", "Read every byte; name damaged and non-finite tensors", "CHECKPOINT", [this] {
      return verify(operand_, all_);
    }).add_flag("--all", all_, "Every checkpoint of the run");

    CLI::App& compare = add("diff", "Compare tensors, values and config", "CHECKPOINT",
                            [this] { return diff(operand_, other_, only_); });
    compare.add_option("OTHER", other_)->required()->type_name("");
    compare.add_option("--only", only_, "Compare only this tracked name; may be repeated")
        ->allow_extra_args(false);

    CLI::App& reasons = add("why", "Say what a resume would load and reject", "CHECKPOINT",
                            [this] { return why(operand_, why_); });
    reasons.add_option("--ranks", why_.ranks, "The job's size; by default that which saved")
        ->check(CLI::Range(1, std::numeric_limits<int>::max(), ""));
    reasons.add_flag("--lenient", why_.lenient, "As a job that allows another size");
    reasons
        .add_option("--with", why_.conditions,
                    "A condition of the job, such as threads=4; may be repeated")
        ->allow_extra_args(false);
    reasons.add_flag("--quick", why_.skip_data, "Check the metadata only");
  }

  void add_check() {
    CLI::App& app =
        *app_.add_subcommand("check", "Test whether a program resumes exactly: check -- COMMAND");
    app.add_option("COMMAND", check_.command,
                   "After --, the program with its launcher and arguments")
        ->required()
        ->type_name("");
    const CLI::Range steps(std::int64_t{1}, std::int64_t{1'000'000}, "");
    app.add_option("--steps", check_.steps, "How many steps to compare; each is saved")
        ->check(CLI::Range(std::int64_t{2}, std::int64_t{1'000'000}, ""))
        ->capture_default_str();
    app.add_option("--stop-at", check_.stops,
                   "Stop and resume after so many steps; may be repeated")
        ->check(steps)
        ->allow_extra_args(false);
    app.add_option("--ignore", check_.ignored,
                   "An entry that may differ, such as a timer; may be repeated")
        ->allow_extra_args(false);
    app.add_option("--dir", check_.directory,
                   "Where the scratch directory goes; all ranks must see it")
        ->capture_default_str();
    app.add_flag("--keep", check_.keep, "Keep the checkpoints and the program's output");
    app.add_flag("--json", json_, "Print one JSON object");
    app.callback([this] { chosen_ = [this] { return check(check_); }; });
  }

  void add_writers() {
    add("pin", "Keep a checkpoint whatever the policy; works during a run", "CHECKPOINT",
        [this] { return set_pin(operand_, true); });
    add("unpin", "Take a pin off; works during a run", "CHECKPOINT",
        [this] { return set_pin(operand_, false); });

    add("request", "Ask a running job to save, or to save and stop for good", "RUN",
        [this] { return send_request(operand_, other_); })
        .add_option("WHAT", other_)
        ->required()
        ->check(CLI::IsMember({"save", "stop"}));

    CLI::App& back = add("rollback", "Move all later checkpoints to abandoned/", "RUN",
                         [this] { return rollback(operand_, other_, gc_.wait_seconds); });
    back.add_option("--to", other_, "best, permanent, a step or a file")->required();
    CLI::App& clean = add("gc", "Delete what the newest checkpoint's policy lets go", "RUN",
                          [this] { return collect_garbage(operand_, gc_); });
    clean.add_flag("--dry-run", gc_.dry_run, "Only say what would be deleted");
    clean.add_flag("--damaged", gc_.damaged, "Also empty damaged/");
    clean.add_flag("--abandoned", gc_.abandoned, "Also empty abandoned/, but for pinned ones");
    CLI::App& rescue =
        add("drain", "Write a dead job's newest local copy to RUN: drain RUN -- LAUNCHER", "RUN",
            [this] { return drain(operand_, launcher_, gc_.wait_seconds); });
    rescue
        .add_option(
            "LAUNCHER", launcher_,
            "After --, what runs a command once on each host; by default only this host counts")
        ->type_name("");
    add("drain-host", "", "ORDER", [this] { return drain_host(operand_); }).group("");
    for (CLI::App* app : {&back, &clean, &rescue}) {
      app->add_option("--wait", gc_.wait_seconds, "Seconds to wait for a job's lock")
          ->check(CLI::Range(0.0, 1e9, ""));
    }
  }

  void add_converters() {
    CLI::App& out = add("export", "Write safetensors, or to OUT/ a folder for from_pretrained",
                        "CHECKPOINT", [this] { return export_weights(operand_, other_, export_); });
    out.add_option("OUT", other_)->required()->type_name("");
    out.add_option("--only", export_.only, "Only this tracked name; may be repeated")
        ->allow_extra_args(false);
    const std::map<std::string, DType> dtypes = {
        {"bf16", DType::bfloat16}, {"bfloat16", DType::bfloat16}, {"fp16", DType::float16},
        {"f16", DType::float16},   {"float16", DType::float16},   {"fp32", DType::float32},
        {"f32", DType::float32},   {"float32", DType::float32}};
    out.add_option_function<std::string>(
           "--dtype", [this, dtypes](const std::string& name) { export_.dtype = dtypes.at(name); },
           "Round floats of 16 bits or more to this type")
        ->transform(CLI::IsMember(dtypes, CLI::ignore_case));
    out.add_flag("--force", export_.overwrite, "Replace OUT");

    CLI::App& in =
        add("import", "Make a checkpoint of safetensors, or of any HDF5 file", "SOURCE", [this] {
          import_.as_json = json_;
          return import_weights(operand_, other_, import_);
        });
    in.add_option("OUT", other_)->required()->type_name("");
    in.add_option("--as", import_.tracked, "The tracked name that the tensors get")
        ->capture_default_str();
    in.add_flag("--force", import_.overwrite, "Replace OUT");
  }

  [[nodiscard]] int print(const Result& result) const {
    if (json_) {
      std::cout << detail::to_plain_json(result.json, 2) << '\n';
    } else {
      for (const std::string& line : result.lines) std::cout << detail::printable(line) << '\n';
    }
    return static_cast<int>(std::cout.flush() ? result.status : Status::failed);
  }

  [[nodiscard]] int complain(const detail::Failure& failure) const {
    std::cerr << "relight: " << detail::printable(failure.message) << '\n';
    constexpr std::array kinds = {"usage", "other", "io", "incompatible", "damaged"};
    return print(
        {{{"error", failure.message}, {"kind", kinds.at(static_cast<std::size_t>(failure.kind))}},
         {},
         failure.kind == detail::Failure::Kind::usage ? Status::usage : Status::failed});
  }

  CLI::App app_{"Looks after Relight's checkpoints. Needs no launcher.", "relight"};
  std::function<Result()> chosen_;
  bool json_ = false;
  std::string operand_;
  std::string other_;
  bool all_ = false;
  bool plot_ = false;
  std::vector<std::string> only_;
  std::vector<std::string> launcher_;
  WhyOptions why_;
  CheckOptions check_;
  GcOptions gc_;
  convert::ExportOptions export_;
  ImportOptions import_;
};

}  // namespace
}  // namespace relight::cli

int main(int argc, char** argv) try {
  return relight::cli::CommandLine().run(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "relight: " << error.what() << '\n';
  return static_cast<int>(relight::cli::Status::failed);
}
