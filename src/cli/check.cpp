// `relight check`: does a program that is stopped and started again go on as if it never was?
#include <algorithm>
#include <deque>
#include <fstream>
#include <iostream>
#include <ranges>

#include "base/hash.hpp"
#include "catalog/control_files.hpp"
#include "cli/commands.hpp"
#include "cli/comparison.hpp"
#include "cli/trial.hpp"
#include "run/checked_run.hpp"
#include "state/names.hpp"
#include "store/directory.hpp"

namespace relight::cli {
namespace {

using namespace detail;
using Lines = std::vector<std::string>;

/// The first checkpoint in which two runs of the program differ.
struct Divergence {
  std::int64_t step = 0;
  /// By entry, how it differs.
  Value::Map entries{};
  /// Whether all of those are random generators.
  bool only_generators = false;
  bool has_generators = false;
};

std::string last_lines(const std::filesystem::path& log) {
  std::ifstream file(log);
  std::deque<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    lines.push_back("  | " + printable(line) + "\n");
    if (lines.size() > 40) lines.pop_front();
  }
  std::string text;
  for (const std::string& line : lines) text += line;
  return text;
}

/// The directories of the Runs that the program has made, in order.
std::vector<std::filesystem::path> runs_in(const std::filesystem::path& directory) {
  std::vector<std::filesystem::path> runs;
  while (is_present(directory / cat("run-", runs.size() + 1)))
    runs.push_back(directory / cat("run-", runs.size() + 1));
  return runs;
}

std::map<std::int64_t, std::filesystem::path> checkpoints_in(const std::filesystem::path& run) {
  std::map<std::int64_t, std::filesystem::path> by_step;
  if (!is_present(run)) return by_step;
  for (const Checkpoint& checkpoint : Catalog::scan(run).live)
    by_step[checkpoint.step()] = checkpoint.path;
  return by_step;
}

/// Whether `name` is that entry, or a part of it, or its copy on a rank.
bool belongs_to(std::string_view name, std::string_view entry) {
  return name.starts_with(entry) &&
         (name.size() == entry.size() ||
          std::string_view("/. [").find(name[entry.size()]) != std::string_view::npos);
}

class Check {
 public:
  explicit Check(const CheckOptions& options)
      : options_(options),
        scratch_(std::filesystem::absolute(options.directory) /
                 cat("relight-check-", unique_token())) {}
  Check(const Check&) = delete;
  Check& operator=(const Check&) = delete;
  ~Check() {
    std::error_code ignored;
    if (!options_.keep) std::filesystem::remove_all(scratch_, ignored);
  }

  Result run() {
    const std::int64_t steps = run_first();
    launch("second", steps, "straight through again");
    if (const auto divergence = compare_with_first("second")) return unrepeatable(*divergence);

    try {
      run_with_stops(steps);
    } catch (const CallbackError& error) {
      if (resumed_at_.empty()) throw;
      return verdict(
          "fails", cat("The program does not resume: ", error.what(), '.'), nullptr,
          {"- It must call run.resume() at every launch, after it has tracked its state."});
    }
    const auto divergence = compare_with_first("resumed");
    if (!divergence) return same(steps);
    const bool is_before_resume = resumed_at_.empty() || divergence->step <= *resumed_at_.begin();
    return is_before_resume ? unrepeatable(*divergence) : inexact(*divergence);
  }

 private:
  /// Returns the steps that have been made in that directory, by the Run that has made most.
  std::int64_t launch(const char* name, std::int64_t steps, const std::string& how) {
    std::cerr << "relight check: launch " << ++launches_ << ", " << how << '\n';
    const std::filesystem::path log = scratch_ / cat("launch-", launches_, ".log");
    make_directories(scratch_ / name);
    const int status = run_trial(options_.command, steps, scratch_ / name, log);
    std::int64_t made = 0;
    for (const auto& run : runs_in(scratch_ / name))
      made = std::max(made, count_checked_steps(run));
    if (made >= steps || status == 0) return made;
    std::cerr << last_lines(log);
    const std::string failure =
        cat("the command failed with status ", status, " after ", made, " of ", steps, " steps");
    throw CallbackError(failure + "; its last lines are above");
  }

  std::int64_t run_first() {
    const std::int64_t made = launch("first", options_.steps, "straight through");
    const auto runs = runs_in(scratch_ / "first");
    if (runs.empty()) {
      std::cerr << last_lines(scratch_ / "launch-1.log");
      throw UsageError(
          "the command made no relight Run, or its launcher did not pass the environment on");
    }
    if (made < 2)
      throw UsageError(cat("the program called end_step ", made, " times, and a check needs 2"));
    const auto has_own_state = [](const std::filesystem::path& run) {
      const auto saved = checkpoints_in(run);
      return !saved.empty() &&
             !std::ranges::all_of(FlatState(saved.rbegin()->second).tracked_names, is_reserved);
    };
    if (std::ranges::none_of(runs, has_own_state))
      throw UsageError("the program tracks nothing, so there is nothing to compare");
    return std::min(made, options_.steps);
  }

  void run_with_stops(std::int64_t steps) {
    for (const std::int64_t stop : stops_within(steps)) {
      launch("resumed", stop,
             cat(resumed_at_.empty() ? "from the start" : "resumed", " and stopped after step ",
                 stop));
      for (const auto& run : runs_in(scratch_ / "resumed")) {
        if (const auto saved = checkpoints_in(run); !saved.empty())
          resumed_at_.insert(saved.rbegin()->first);
      }
    }
    launch("resumed", steps, "resumed to the end");
  }

  /// By default two in a row, which cannot both fall on the end of an epoch or of an accumulation.
  [[nodiscard]] std::set<std::int64_t> stops_within(std::int64_t steps) const {
    std::set<std::int64_t> stops(options_.stops.begin(), options_.stops.end());
    if (stops.empty()) stops = {std::max<std::int64_t>((steps / 2) - 1, 1), steps / 2};
    if (*stops.rbegin() >= steps)
      throw UsageError(
          cat("the program made ", steps, " steps, so it cannot resume after ", *stops.rbegin()));
    return stops;
  }

  std::optional<Divergence> compare_with_first(const char* name) {
    for (const auto& run : runs_in(scratch_ / "first")) {
      auto others = checkpoints_in(scratch_ / name / run.filename());
      for (const auto& [step, path] : checkpoints_in(run)) {
        const auto other = others.extract(step);
        if (!other) return Divergence{step, {{"(step)", "the program ended before it"}}};
        Divergence found = compare(FlatState(path), FlatState(other.mapped()));
        found.step = step;
        if (!found.entries.empty()) return found;
      }
    }
    return std::nullopt;
  }

  Divergence compare(const FlatState& a, const FlatState& b) {
    Divergence found{.entries = tensor_differences(a, b)};
    found.entries.merge(value_differences(a.values, b.values));
    const auto erase = [&](const std::string& entry) {
      return std::erase_if(found.entries,
                           [&](const auto& item) { return belongs_to(item.first, entry); });
    };
    std::ranges::for_each(options_.ignored, erase);
    Value::Map generators;
    for (const std::string& name : a.reader.contents().entries.generators) {
      if (erase(name) == 0) continue;
      // One that nobody has seeded differs in any two runs. If it mattered, more would differ.
      if (resumed_at_.empty() && is_reserved(name)) unseeded_.insert(name);
      if (!unseeded_.contains(name)) generators[name] = "a random generator in another state";
    }
    found.has_generators = !generators.empty();
    found.only_generators = found.entries.empty();
    found.entries.merge(generators);
    return found;
  }

  /// What the resumes have said for themselves.
  [[nodiscard]] Lines reasons_told() const {
    std::set<std::string> reasons;
    for (const auto& run : runs_in(scratch_ / "resumed")) {
      for (const Value& event : read_history(run).events) {
        if (const Value* told = event.find("inexact_because")) {
          for (const Value& reason : told->list()) reasons.insert(reason.string());
        }
      }
    }
    return {reasons.begin(), reasons.end()};
  }

  [[nodiscard]] Result verdict(const char* outcome, const std::string& headline,
                               const Divergence* divergence, const Lines& advice) const {
    const Lines told = reasons_told();
    Result result{{{"outcome", outcome},
                   {"step", divergence != nullptr ? Value(divergence->step) : Value()},
                   {"entries", divergence != nullptr ? divergence->entries : Value::Map()},
                   {"inexact_because", Value::of(told)},
                   {"advice", Value::of(advice)}},
                  {headline},
                  std::string_view(outcome) == "same" ? Status::ok : Status::no};
    constexpr std::size_t most_shown = 12;
    const Value::Map& entries = result.json["entries"].map();
    for (const auto& [name, how] : entries | std::views::take(most_shown))
      result.lines.push_back(cat("  ", name, ": ", how.string()));
    if (entries.size() > most_shown)
      result.lines.push_back(cat("  and ", entries.size() - most_shown, " more"));
    for (const std::string& reason : told) result.lines.push_back("The resume warned: " + reason);
    result.lines.insert(result.lines.end(), advice.begin(), advice.end());
    if (options_.keep) {
      result.json["directory"] = scratch_.native();
      result.lines.push_back(
          cat("The checkpoints and the program's output are in ", scratch_.native()));
    }
    return result;
  }

  [[nodiscard]] Result same(std::int64_t steps) const {
    return verdict(
        "same",
        cat("The resume is exact: all ", steps, " steps have the same bits as without a stop."),
        nullptr, {});
  }

  [[nodiscard]] Result unrepeatable(const Divergence& divergence) const {
    Lines advice = {"No resume can be judged until two runs are the same."};
    if (!unseeded_.empty()) {
      advice.push_back(
          cat("- These generators differ, so seed those that the program uses, before it builds "
              "the model: ",
              list_some(Lines(unseeded_.begin(), unseeded_.end())), '.'));
    }
    advice.insert(advice.end(),
                  {"- Seed the generators that the program makes itself, such as "
                   "numpy.random.default_rng(SEED).",
                   "- Look for an order that changes: of a set of strings, of a directory's files, "
                   "of threads.",
                   "- On a GPU, call torch.use_deterministic_algorithms(True).",
                   "- If an entry is meant to differ, such as a timer, pass --ignore NAME."});
    return verdict("not_deterministic",
                   cat("The program is not deterministic: with no resume, two runs differ at step ",
                       divergence.step, '.'),
                   &divergence, advice);
  }

  [[nodiscard]] Result inexact(const Divergence& divergence) const {
    Lines advice;
    if (divergence.has_generators) {
      advice.emplace_back(
          "- The resumed program has drawn other random numbers. Look for code that runs once for "
          "each launch, "
          "after resume(): seeding, a first validation, iter() of PyTorch's DataLoader. Move it "
          "before resume(), or "
          "into run.random_scope().");
    }
    if (!divergence.only_generators) {
      advice.insert(advice.end(),
                    {"- Something that these entries depend on starts over at each launch. Pass it "
                     "to run.track(): an optimizer, "
                     "a scheduler, a gradient scaler, the data loader, a random generator, or a "
                     "dict with your own counters.",
                     "- Take the step from run.step, and not from a variable of the loop.",
                     "- An object's state_dict may leave out an attribute, or its load_state_dict "
                     "may skip one."});
    }
    return verdict("differs",
                   cat("The resume is not exact: resumed at step ",
                       *std::prev(resumed_at_.lower_bound(divergence.step)),
                       ", the program differs at step ", divergence.step, '.'),
                   &divergence, advice);
  }

  const CheckOptions& options_;
  std::filesystem::path scratch_;
  int launches_ = 0;
  std::set<std::int64_t> resumed_at_;
  std::set<std::string> unseeded_;
};

}  // namespace

Result check(const CheckOptions& options) { return Check(options).run(); }

}  // namespace relight::cli
