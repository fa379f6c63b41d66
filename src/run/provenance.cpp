#include "run/provenance.hpp"

#include <unistd.h>

#include <fstream>
#include <set>

#include "base/clock.hpp"
#include "base/host.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "format/hdf5.hpp"
#include "mpi/version.hpp"
#include "state/secrets.hpp"

namespace relight::detail {
namespace {

using Words = std::vector<std::string>;

Value::Map& libraries() {
  static Value::Map versions = {{"relight", RELIGHT_VERSION},
                                {"hdf5", H5_VERS_INFO},
                                {"mpi", mpi_library_version()},
                                {"compiler", __VERSION__}};
  return versions;
}

Words command_line_of(pid_t process) {
  std::ifstream file(cat("/proc/", process, "/cmdline"));
  Words words;
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

pid_t parent_of(pid_t process) {
  std::ifstream status(cat("/proc/", process, "/status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:\t"))
      return static_cast<pid_t>(parse_integer(line.substr(6)).value_or(0));
  }
  return 0;
}

/// Launchers take variables on their command lines: `-x NAME=value`, `--export=NAME=value`,
/// `-genv NAME value`, `env NAME=value`.
Words without_variables(Words words, std::size_t own_words) {
  const std::set<std::string> before_name_and_value = {"-env", "-genv", "--env", "--genv"};
  const std::size_t launchers = words.size() - std::min(own_words, words.size());
  for (std::size_t i = 1; i < launchers; ++i) {
    std::string& word = words[i];
    // In `--option=value` the first sign is the option's own.
    const std::size_t equals = word.find('=', word.starts_with("--") ? word.find('=') + 1 : 0);
    if (i >= 2 && before_name_and_value.contains(words[i - 2]) &&
        words[i - 1].find('=') == std::string::npos) {
      word = "...";
    } else if (equals != std::string::npos) {
      word = word.substr(0, equals) + "=...";
    }
  }
  return words;
}

/// Null under srun, whose ranks are not its descendants.
Value launch_command(const Words& own) {
  const std::set<std::filesystem::path> launchers = {"mpirun", "mpiexec", "prterun", "orterun",
                                                     "mpiexec.hydra"};
  for (pid_t process = ::getppid(); process > 1; process = parent_of(process)) {
    const Words words = command_line_of(process);
    if (words.empty() || !launchers.contains(std::filesystem::path(words[0]).filename())) continue;
    const bool ends_with_own =
        words.size() > own.size() && std::equal(own.rbegin(), own.rend(), words.rbegin());
    return Value::of(without_secrets(without_variables(words, ends_with_own ? own.size() : 0)));
  }
  return {};
}

/// Of the working directory. Null outside a repository.
Value git_state() {
  const auto status = output_of({"git", "--no-optional-locks", "-c", "core.fsmonitor=false",
                                 "status", "--porcelain=v2", "--branch", "--untracked-files=no"},
                                std::chrono::seconds(5));
  if (!status) return {};
  Value::Map state = {{"dirty", false}};
  std::istringstream lines(*status);
  for (std::string line; std::getline(lines, line);) {
    const std::string last_word = line.substr(line.rfind(' ') + 1);
    if (line.starts_with("# branch.oid ")) state["commit"] = last_word;
    if (line.starts_with("# branch.head ")) state["branch"] = last_word;
    if (!line.starts_with('#')) state["dirty"] = true;
  }
  return state;
}

Value::Map slurm_ids() {
  Value::Map ids;
  for (const char* name : {"SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID",
                           "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}) {
    if (const std::string id = environment_variable(name); !id.empty()) ids[name] = id;
  }
  return ids;
}

}  // namespace

void register_library(const std::string& name, const std::string& version) {
  libraries()[name] = version;
}

Value::Map describe_launch(const Config& config) {
  const Words own = command_line_of(::getpid());
  std::error_code unknown;
  return {{"started_at", format_time(unix_time())},
          {"command", Value::of(without_secrets(own))},
          {"launch_command", launch_command(own)},
          {"working_directory", std::filesystem::current_path(unknown).native()},
          {"host", host_name()},
          {"config_path", config.file.empty() ? Value() : Value(config.file.native())},
          {"overrides", Value::of(without_secrets(config.overrides))},
          {"git", git_state()},
          {"libraries", libraries()},
          {"slurm", slurm_ids()}};
}

double process_age_seconds() {
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  // The start is the 20th field after the program's name, in ticks since the boot.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string field;
  for (int i = 0; i < 20; ++i) fields >> field;
  const std::optional<std::int64_t> ticks = parse_integer(field);
  double uptime = 0;
  if (!ticks || !(std::ifstream("/proc/uptime") >> uptime)) return 0;
  return std::max(
      0.0, uptime - (static_cast<double>(*ticks) / static_cast<double>(::sysconf(_SC_CLK_TCK))));
}

}  // namespace relight::detail
