// A small job that does what its input says, line by line: `shared-fs-job JSON`. Rank 0 answers
// each line with one of JSON. cluster.py drives it, and knows the same bytes.
#include <unistd.h>

#include <atomic>
#include <deque>
#include <iostream>

#include "comm/group.hpp"
#include "relight/relight.hpp"
#include "state/json.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

/// Tensors of bytes, split so that no shard ends on a page. The byte at index i of each is
/// (i + step) % 251, on any number of ranks.
class Pattern {
 public:
  Pattern(const Communicator& world, std::int64_t row_bytes, State& state) {
    const auto add = [&](const std::string& name, std::int64_t rows, std::int64_t columns,
                         bool is_split) {
      const std::int64_t first = is_split ? columns * world.rank() / world.size() : 0;
      const std::int64_t end = is_split ? columns * (world.rank() + 1) / world.size() : columns;
      Part& part = parts_.emplace_back(Part{rows, columns, first, end});
      part.bytes.resize(rows * (end - first));
      state.track(name, view(part.bytes, {rows, end - first}),
                  {.placement = Placement::sharded({rows, columns}, {0, first})});
    };
    for (int i = 0; i < 4; ++i) add("rows" + std::to_string(i), 1, row_bytes + i, true);
    for (int i = 0; i < 20; ++i) add("small" + std::to_string(i), 1, 1001 + i, true);
    add("columns", 301, 1003, true);
    add("replica", 1, 300'007, false);
  }

  void set(std::int64_t step) {
    for (Part& part : parts_) std::ranges::copy(part.at(step), part.bytes.begin());
  }

  [[nodiscard]] bool is_at(std::int64_t step) const {
    return std::ranges::all_of(parts_,
                               [&](const Part& part) { return part.bytes == part.at(step); });
  }

 private:
  struct Part {
    std::int64_t rows;
    std::int64_t columns;
    std::int64_t first;
    std::int64_t end;
    std::vector<std::uint8_t> bytes{};

    [[nodiscard]] std::vector<std::uint8_t> at(std::int64_t step) const {
      std::vector<std::uint8_t> all;
      all.reserve(bytes.size());
      for (std::int64_t row = 0; row < rows; ++row) {
        for (std::int64_t column = first; column < end; ++column)
          all.push_back(static_cast<std::uint8_t>(((row * columns) + column + step) % 251));
      }
      return all;
    }
  };

  std::deque<Part> parts_;
};

void tell(const Value::Map& line) { std::cout << detail::to_json(line) + "\n" << std::flush; }

class DrivenJob {
 public:
  explicit DrivenJob(Value arguments) : arguments_(std::move(arguments)) {}

  void serve() {
    std::string command = "start";
    do {
      Value::Map answer;
      try {
        answer = obey(command);
      } catch (const Error& error) {
        answer["error"] = error.what();
      }
      if (!group_->all_equal(std::hash<std::string>()(detail::to_json(answer))))
        throw std::logic_error("the ranks disagree on " + detail::to_json(answer));
      if (group_->is_root()) tell(answer);
      if (group_->is_root() && !std::getline(std::cin, command)) command.clear();
      group_->broadcast(command, 0);
    } while (!command.empty());
    group_->close();
  }

 private:
  Value::Map obey(const std::string& command) {
    if (command == "start") return {{"processes", over_ranks(::getpid())}};
    if (command == "resume") return resume();
    if (command == "step") return step();
    if (command == "step_with_pause") return step_with_pause();
    if (command == "step_for_ever") return step_for_ever();
    if (command == "finish") return {{"status", run().finish()}};
    if (command == "written") return {{"bytes", over_ranks(written_)}};
    throw std::logic_error("no such command: " + command);
  }

  Run& run() {
    if (!run_) throw std::logic_error("the job has not resumed");
    return *run_;
  }

  Value over_ranks(std::uint64_t own) {
    std::vector<std::uint64_t> all(group_->size());
    all[group_->rank()] = own;
    group_->all_reduce(all, detail::Group::Reduction::sum);
    return Value::of(all);
  }

  Value::Map resume() {
    RunOptions options{
        .save_every = {.steps = arguments_.at("save_every").integer()},
        .keep = {.last = 2},
        .io = parse_io(arguments_.at("io").string()),
        .lock_timeout = std::chrono::seconds(arguments_.at("lock_seconds").integer())};
    if (arguments_.at("background").boolean()) options.background = Background();
    const bool local = arguments_.at("local").boolean();
    if (local) options.local.every.steps = 1;
    options.tuning.collective_timeout =
        std::chrono::seconds(arguments_.at("hang_seconds").integer());
    run_.reset();
    run_ = std::make_unique<Run>(world_, arguments_.at("directory").string(), options);
    pattern_ =
        std::make_unique<Pattern>(world_, arguments_.at("row_bytes").integer(), run_->state());
    const ResumeReport report = run_->resume({.world = Match::lenient});
    if (report.resumed && !pattern_->is_at(report.step)) throw std::logic_error("wrong bytes");
    for (const std::string& reason : report.skipped) {
      // The drivers take hosts away, and damage nothing.
      if (!local || reason.find("damaged") != std::string::npos)
        throw std::logic_error("passed over: " + reason);
    }
    return {{"step", report.step}};
  }

  Value::Map step() {
    pattern_->set(run().step() + 1);
    const std::optional<Saved> saved = run().end_step().saved;
    if (!saved) return {};
    return {{"saved", saved->file.step}, {"io", name_of(saved->file.io)}};
  }

  /// Ends only with an error or a kill.
  Value::Map step_for_ever() {
    while (true) {
      if (const Value::Map answer = step(); group_->is_root() && !answer.empty()) tell(answer);
    }
  }

  /// Rank 0 stops after its first write of a tensor's bytes, until the next line comes.
  Value::Map step_with_pause() {
    pause_countdown_ = group_->is_root() ? 2 : 0;
    return step();
  }

  int watch(const SystemCall& call) {
    if (call.name != "write") return 0;
    written_ += call.size;
    if (call.size < (100 << 10) || pause_countdown_ == 0) return 0;
    if (--pause_countdown_ == 0) {
      tell({{"paused", true}});
      std::string line;
      std::getline(std::cin, line);
    }
    return 0;
  }

  Value arguments_;
  Communicator world_ = MPI_COMM_WORLD;
  std::unique_ptr<detail::Group> group_ = detail::Group::open(world_);
  std::atomic<std::uint64_t> written_ = 0;
  std::atomic<int> pause_countdown_ = 0;
  Intercept intercept_{std::filesystem::path(arguments_.at("directory").string()).parent_path(),
                       [this](const SystemCall& call) { return watch(call); }};
  std::unique_ptr<Pattern> pattern_;
  std::unique_ptr<Run> run_;
};

}  // namespace
}  // namespace relight::testing

int main(int argc, char** argv) try {
  const relight::MpiSession mpi(argc, argv);
  relight::testing::DrivenJob(relight::detail::from_json(argc == 2 ? argv[1] : "")).serve();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "FINDING: " << error.what() << '\n';
  return 1;
}
