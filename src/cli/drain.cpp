// Takes a dead job's newest local copy to its run's directory. The hosts need no MPI and never talk
// to each other: each is sent an order on its command line, and answers on its standard output.
#include <sys/mman.h>
#include <unistd.h>

#include <fcntl.h>
#include <iostream>
#include <set>

#include "base/hash.hpp"
#include "base/host.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "catalog/housekeeping.hpp"
#include "catalog/name_template.hpp"
#include "cli/commands.hpp"
#include "state/json.hpp"
#include "tier/hosts.hpp"
#include "tier/inventory.hpp"

namespace relight::cli {
namespace {

using namespace detail;

// Orders and answers are in hexadecimal, which passes through any launcher and remote shell.
// An answer goes in short lines, since srun cuts long ones and mixes the pieces: each has the mark,
// a token of the answering process, a colon and some digits. The last has no digits.
constexpr std::string_view answer_mark = "relight-drain:";
constexpr std::size_t answer_line_bytes = 256;

/// A host's client may not see a new file at once.
File open_when_visible(const std::filesystem::path& path, std::uint64_t bytes) {
  std::optional<File> file;
  const bool is_visible = retry_for(IoTuning().visibility_timeout, [&] {
    File::open_if_present(directory_of(path), O_RDONLY | O_DIRECTORY);
    file = File::open_if_present(path, O_WRONLY);
    return file && file->size() == bytes;
  });
  if (!is_visible || !file) throw IoError(cat("this host does not see ", quote(path)));
  return *std::move(file);
}

/// Stripes are whole pages, so no page has two writing hosts.
Value::List write_parts(const std::filesystem::path& directory, const Value& order) {
  Value::List written;
  const Value::List& holders = order.at("holders").list();
  for (std::size_t number = 0; number < holders.size(); ++number) {
    const std::filesystem::path path =
        directory / cat(part_prefix(order.at("id").string(), number), holders[number].string());
    if (!is_present(path)) continue;
    const Part part(path);
    File file = open_when_visible(order.at("file").string(), part.header().spread.file_bytes);
    part.read_all([&](std::uint64_t offset, std::string_view bytes) {
      file.write_at(offset, bytes);
      file.start_writeback(offset, bytes.size());
    });
    file.sync();
    file.close();
    written.emplace_back(number);
  }
  return written;
}

void remove_parts_of(const std::string& run_id, const std::filesystem::path& directory) {
  for (const FoundPart& part : list_parts(directory, /*verify=*/false)) {
    if (part.header && part.header->label.run_id == run_id) remove_file(directory / part.file_name);
  }
}

Value::List obey(const Value& order) {
  const std::filesystem::path directory = order.at("directory").string();
  const std::string& task = order.at("task").string();
  if (!names_directory(directory)) return {};
  // It throws if another user has put the directory there.
  store_of(directory)->make_private_directory(directory);
  if (task == "write") return write_parts(directory, order);
  Value::List answers;
  if (task == "clear") leave_host(directory);
  if (task == "clear_own") remove_parts_of(order.at("run_id").string(), directory);
  if (task != "list") return answers;
  for (const FoundPart& part : list_parts(directory, /*verify=*/true))
    answers.push_back(part.to_value());
  return answers;
}

class Drain {
 public:
  Drain(const std::string& run, std::vector<std::string> launcher, double wait_seconds)
      : launcher_(std::move(launcher)),
        lock_(std::filesystem::absolute(open_run(run).directory),
              std::chrono::milliseconds(static_cast<std::int64_t>(wait_seconds * 1000))),
        catalog_(open_run(lock_.directory())),
        lease_(CopyLease::read(lock_.directory())) {}

  Result run() {
    Result result{{{"step", Value()}}};
    // A duplicate of a run must leave the original's copies alone.
    if (lease_.directory.empty() || lease_.home != status_of(lock_.directory()).inode) {
      result.lines.emplace_back("This run has made no local copies.");
      return result;
    }
    std::vector<FoundPart> found;
    if (!lease_.token.empty()) found = list();
    const Inventory inventory(found, lease_, catalog_);
    std::int64_t step = newest_point(catalog_).second;
    if (!inventory.usable.empty() &&
        inventory.usable.front().label.point() > newest_point(catalog_)) {
      step = inventory.usable.front().label.step;
      const std::filesystem::path path = write(inventory.usable.front());
      result.json = {{"step", step}, {"path", path.native()}};
      result.lines.push_back(cat("Step ", step, " is now in ", path.native(), '.'));
    }
    const std::vector<std::string> reasons = inventory.reasons_after(step);
    result.json["skipped"] = Value::of(reasons);
    result.lines.insert(result.lines.end(), reasons.begin(), reasons.end());
    if (result.json["step"].is_null()) {
      result.lines.emplace_back(
          "These hosts have no whole copy that is newer than the checkpoints.");
      // A host that was left out may have the rest.
      if (!lease_.token.empty() && (found.empty() || inventory.lacks_parts_after(step))) {
        result.status = Status::no;
        return result;
      }
    }
    CopyLease::revoke(lock_);
    // If the run has been moved, another may have taken its path, and so its place on the hosts.
    const bool has_moved = lease_.directory.filename() != name_on_hosts(lock_.directory());
    ask({{"task", has_moved ? "clear_own" : "clear"}, {"run_id", catalog_.settings.run_id}});
    return result;
  }

 private:
  std::vector<FoundPart> list() {
    std::vector<FoundPart> found;
    std::map<std::string, std::size_t> hosts;
    for (const Value& answer : ask({{"task", "list"}})) {
      FoundPart& part = found.emplace_back(FoundPart::from_value(answer));
      part.host = hosts.try_emplace(part.host_name, hosts.size()).first->second;
    }
    return found;
  }

  std::filesystem::path write(const Copy& copy) {
    const Stopwatch stopwatch;
    delete_files(lock_, catalog_, stale_temporaries(catalog_, lock_.exclusive()),
                 "left by a dead job");
    const std::filesystem::path path =
        lock_.directory() / in_run::recovery / NameTemplate::standard().name(copy.label.step, 0);
    make_directories(directory_of(path));
    const TemporaryName temporary(path);
    File file = File::create(temporary.path(), std::nullopt);
    static_cast<void>(file.preallocate(copy.spread.file_bytes));
    file.sync();
    file.close();

    Value::List holders;
    for (std::size_t number = 0; number < copy.parts.size(); ++number) {
      holders.emplace_back(
          copy.parts[number].file_name.substr(part_prefix(copy.label.id, number).size()));
    }
    std::set<std::int64_t> written;
    for (const Value& answer : ask({{"task", "write"},
                                    {"id", copy.label.id},
                                    {"file", temporary.path().native()},
                                    {"holders", holders}}))
      written.insert(answer.integer());
    if (written.size() != copy.parts.size()) {
      throw IoError(cat("only ", written.size(), " of the ", copy.parts.size(), " parts of step ",
                        copy.label.step, " were written", complaints_));
    }
    static_cast<void>(FileReader(temporary.path()).contents());
    if (is_present(path))
      set_aside(lock_, catalog_, path, in_run::abandoned, "a new checkpoint needs its name");
    lock_.confirm();
    temporary.replace_target();
    append_event(lock_.directory(), "drain",
                 {{"step", copy.label.step},
                  {"file", path.filename().native()},
                  {"bytes", copy.spread.file_bytes},
                  {"seconds", stopwatch.seconds()}});
    return path;
  }

  /// The answers of all hosts that gave any. One that is dead only shows by what is missing.
  Value::List ask(Value::Map order) {
    order["directory"] = lease_.directory.native();
    if (launcher_.empty()) return obey(order);
    std::vector<std::string> command = launcher_;
    command.insert(command.end(), {std::filesystem::read_symlink("/proc/self/exe"), "drain-host",
                                   to_hex(to_json(order))});
    std::istringstream lines(run_for_output(command));
    Value::List answers;
    std::vector<std::string> others;
    std::map<std::string, std::string> by_token;
    bool has_any_answered = false;
    for (std::string line; std::getline(lines, line);) {
      const std::size_t mark = line.find(answer_mark);
      const std::string rest =
          mark == std::string::npos ? "" : line.substr(mark + answer_mark.size());
      const std::size_t colon = rest.find(':');
      const std::string digits = rest.substr(colon + 1);
      const auto text = from_hex(digits.substr(0, digits.find_first_of("\r ")));
      if (colon == std::string::npos || !text) {
        others.push_back(line);
        continue;
      }
      has_any_answered = true;
      std::string& whole = by_token[rest.substr(0, colon)];
      whole += *text;
      if (!text->empty() || whole.empty()) continue;
      const Value answer = from_json(whole);
      answers.insert(answers.end(), answer.list().begin(), answer.list().end());
    }
    complaints_ = others.empty() ? "" : ": " + list_some(others, "; ");
    if (!has_any_answered)
      throw IoError(cat("no host has answered through ", quote(launcher_[0]), complaints_));
    return answers;
  }

  /// With its errors, and whatever its status.
  static std::string run_for_output(std::vector<std::string>& command) {
    const int output = ::memfd_create("output", MFD_CLOEXEC);
    const bool is_open = output >= 0 && ::fcntl(output, F_SETFL, O_APPEND) == 0;
    const std::optional<pid_t> child =
        is_open ? spawn(command, output, /*with_errors=*/true) : std::nullopt;
    if (!child) throw_io("run", command[0]);
    wait_for_exit(*child);
    std::string text = read_if_present(cat("/proc/self/fd/", output)).value_or("");
    ::close(output);
    return text;
  }

  std::vector<std::string> launcher_;
  DirectoryLock lock_;
  Catalog catalog_;
  CopyLease lease_;
  /// What else the launcher has printed last.
  std::string complaints_;
};

}  // namespace

Result drain(const std::string& run, const std::vector<std::string>& launcher,
             double wait_seconds) {
  return Drain(run, launcher, wait_seconds).run();
}

Result drain_host(const std::string& order) {
  const std::optional<std::string> text = from_hex(order);
  if (!text) throw UsageError("only `relight drain` calls this");
  try {
    // A write for each line, so that the hosts' lines do not mix.
    const auto say = [token = unique_token()](std::string_view bytes) {
      std::cout << cat(answer_mark, token, ':', to_hex(bytes), '\n') << std::flush;
    };
    say("");  // shows life, should the order fail
    const std::string answer = to_json(obey(from_json(*text)));
    for (std::size_t at = 0; at < answer.size(); at += answer_line_bytes)
      say(answer.substr(at, answer_line_bytes));
    say("");
  } catch (const Error&) {
    rethrow_with(host_name());
  }
  return {};
}

}  // namespace relight::cli
