#pragma once

#include <iostream>
#include <numeric>

#include "relight/relight.hpp"
#include "state/json.hpp"

namespace relight::testing {

/// A state of which every number follows from the step, with a tensor for each way through the
/// movers. oracle.py knows the same numbers.
class Numbers {
 public:
  explicit Numbers(const Communicator& world) : rank_(world.rank()), size_(world.size()) {}

  void track_in(State& state) {
    const auto sharded = [](Shape shape, Shape offset) {
      return TrackOptions{.placement = Placement::sharded(std::move(shape), std::move(offset)),
                          .steady = true};
    };
    state.track("rows", view(held_.rows), sharded({rows_each * size_}, {rows_each * rank_}));
    state.track("columns", view(held_.columns, {100, 10}),
                sharded({100, 10 * size_}, {0, 10 * rank_}));
    state.track("replica", view(held_.replica)).track("step", held_.step).track("dice", dice_);
    state.track("own", view(held_.own), {.placement = Placement::per_rank()});
  }

  void set(std::int64_t step) {
    const Held fresh = at(step);
    std::ranges::copy(fresh.rows, held_.rows.begin());
    std::ranges::copy(fresh.columns, held_.columns.begin());
    std::ranges::copy(fresh.replica, held_.replica.begin());
    std::ranges::copy(fresh.own, held_.own.begin());
    held_.step = step;
    dice_.reseed(seed_at(step));
  }

  [[nodiscard]] bool is_at(std::int64_t step) const {
    return held_ == at(step) && dice_.state() == NumpyPcg64(seed_at(step)).state();
  }

 private:
  static constexpr std::int64_t rows_each = 70'000;

  struct Held {
    std::int64_t step = 0;
    std::vector<int> rows = std::vector<int>(rows_each);
    std::vector<int> columns = std::vector<int>(1000);
    std::vector<int> replica = std::vector<int>(3000);
    std::vector<int> own = std::vector<int>(500);

    bool operator==(const Held&) const = default;
  };

  [[nodiscard]] Held at(std::int64_t step) const {
    Held held{step};
    std::iota(held.rows.begin(), held.rows.end(), step + (rows_each * rank_));
    std::iota(held.replica.begin(), held.replica.end(), step);
    std::iota(held.own.begin(), held.own.end(), step - rank_);
    for (std::int64_t i = 0; int& number : held.columns) {
      number = static_cast<int>(step + (i / 10 * 10 * size_) + (10 * rank_) + (i % 10));
      ++i;
    }
    return held;
  }

  [[nodiscard]] std::uint64_t seed_at(std::int64_t step) const { return (step * size_) + rank_; }

  std::int64_t rank_;
  std::int64_t size_;
  Held held_;
  NumpyPcg64 dice_;
};

/// What the campaigns torture: a Run that saves at every step, ranks, promotes and deletes.
struct Subject {
  Subject(const Communicator& world, const std::filesystem::path& directory, const Value& arguments)
      : numbers(world), run(world, directory, options_from(arguments)) {
    numbers.track_in(run.state());
  }

  static RunOptions options_from(const Value& arguments) {
    RunOptions options{.save_every = {.steps = 1},
                       .keep = {.last = 1,
                                .best = 2,
                                .metric = "loss",
                                .promote_every = arguments.at("promote_every").as<int>()},
                       .io = parse_io(arguments.at("io").string())};
    if (arguments.at("background").boolean()) options.background = Background{.overlapped = true};
    options.tuning.collective_timeout =
        std::chrono::seconds(arguments.at("hang_seconds").integer());
    return options;
  }

  /// Throws unless all that was loaded belongs to its step.
  std::int64_t resume() {
    const ResumeReport report = run.resume();
    if (report.resumed && !numbers.is_at(report.step))
      throw std::logic_error("resumed wrong values");
    if (!report.skipped.empty())
      throw std::logic_error("a checkpoint is damaged: " + report.skipped.front());
    return report.step;
  }

  StepResult step() {
    run.fence();
    numbers.set(run.step() + 1);
    // It falls, with ups and downs.
    run.report("loss", static_cast<double>((run.step() * 7 % 5) - run.step()));
    return run.end_step();
  }

  Numbers numbers;
  Run run;
};

/// One line for the driver, at once and in one piece.
inline void tell(const Value::Map& line) {
  std::cout << detail::to_json(line) + "\n" << std::flush;
}

void run_until_killed(const Communicator& world, const Value& arguments);
void record_calls(const Communicator& world, const Value& arguments);
void resume_each(const Communicator& world, const Value& arguments);
void fail_each_call(const Communicator& world, const Value& arguments);
void fill_the_disk(const Communicator& world, const Value& arguments);
void damage_at_random(const Communicator& world, const Value& arguments);

}  // namespace relight::testing
