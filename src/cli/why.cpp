#include "base/text.hpp"
#include "catalog/start.hpp"
#include "cli/commands.hpp"
#include "cli/findings.hpp"
#include "state/conditions.hpp"
#include "state/json.hpp"
#include "state/names.hpp"

namespace relight::cli {
namespace {

using namespace detail;

struct Choice {
  std::vector<Rejected> rejected;
  std::optional<std::filesystem::path> path;
  /// Why the resume would stop, though it is not for the world size.
  std::string refusal;
  std::string note;
};

std::vector<std::filesystem::path> candidates_for(const Address& address, Choice& choice) {
  if (address.run.empty()) return {address.start.text()};
  const Catalog catalog = Catalog::scan(address.run);
  for (const auto& files : {catalog.unreadable, catalog.superseded_files(), catalog.strays}) {
    choice.rejected.insert(choice.rejected.end(), files.begin(), files.end());
  }
  const bool has_applied =
      address.start != Start::latest() && catalog.has_started_from(address.start);
  if (has_applied)
    choice.note = cat("The run has already started from ", quote(address.start.text()), '.');
  std::vector<std::filesystem::path> paths;
  for (const Checkpoint* checkpoint : require_candidates(
           catalog, has_applied ? Start::latest() : address.start, catalog.policy().ranking())) {
    paths.push_back(checkpoint->path);
  }
  return paths;
}

/// Goes the way that a resume would.
Choice choose(const std::string& checkpoint, const WhyOptions& options) {
  const Address address = Address::parse(checkpoint);
  Choice choice;
  try {
    const std::vector<std::filesystem::path> candidates = candidates_for(address, choice);
    for (const std::filesystem::path& path : candidates) {
      const Findings findings = verify_file(path, !options.skip_data);
      if (findings.damaged.empty()) {
        choice.path = path;
        return choice;
      }
      choice.rejected.push_back({path, "damaged: " + list_some(findings.damaged)});
    }
    if (!candidates.empty()) choice.refusal = "there are checkpoints, and none of them is whole";
  } catch (const IoError&) {
    throw;
  } catch (const Error& error) {
    choice.refusal = error.what();
  }
  return choice;
}

Value::Map with_assignments(Value::Map conditions, const std::vector<std::string>& assignments) {
  for (const std::string& assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string::npos)
      throw UsageError(cat(quote(assignment), " is not like threads=4"));
    const std::string text = assignment.substr(equals + 1);
    Value& value = conditions[assignment.substr(0, equals)];
    if (text != to_plain_json(value))
      value = parse_integer(text) ? Value::of(parse_integer(text)) : Value(text);
  }
  return conditions;
}

/// As a load would judge it, for a program that tracks the same state.
void explain_exactness(const detail::FileReader& reader, int ranks, const WhyOptions& options,
                       Result& result) {
  const Contents& contents = reader.contents();
  const auto found = contents.values.find(conditions_name);
  const Value::Map stored = found != contents.values.end() ? found->second.map() : Value::Map();
  std::vector<std::string> reasons =
      changed_conditions(stored, with_assignments(stored, options.conditions));
  if (ranks != contents.summary.world_size) {
    std::vector<std::string> of_ranks = contents.entries.differing;
    std::ranges::set_difference(contents.entries.per_rank, contents.entries.generators,
                                std::back_inserter(of_ranks));
    std::erase_if(of_ranks, is_bookkeeping);
    if (!is_free_of_ranks(stored)) {
      reasons.push_back(cat("it was saved by ", count_of(contents.summary.world_size, "rank"),
                            ", and the job has ", ranks));
    } else if (!of_ranks.empty()) {
      reasons.push_back("these belong to ranks, not to streams: " + list_some(of_ranks));
    }
  }
  if (contents.entries.generators.empty()) reasons.emplace_back("it has no random generators");
  std::set<std::string> gaps;
  const bool has_gaps = std::ranges::count(contents.entries.per_rank, record::gaps) > 0;
  for (std::size_t rank = 0; has_gaps && rank < contents.rows.size(); ++rank) {
    const Value own = reader.document(rank).values;
    if (const Value* told = own.find(record::gaps)) {
      for (const Value& gap : told->list()) gaps.insert(gap.string());
    }
  }
  reasons.insert(reasons.end(), gaps.begin(), gaps.end());
  result.json["exact"] = reasons.empty();
  result.json["inexact_because"] = Value::of(reasons);
  result.json["conditions"] = stored;
  if (!reasons.empty()) {
    result.lines.push_back(cat("It would not be exact: ", list_some(reasons, "; "), '.'));
    return;
  }
  result.lines.push_back(
      cat("It would be exact, if the program tracks the same state with the same batch",
          stored.empty() ? "." : ", and has:"));
  for (const auto& [name, value] : stored)
    result.lines.push_back(cat("  ", name, '=', to_plain_json(value)));
}

void check_world(const std::filesystem::path& path, const WhyOptions& options, Choice& choice,
                 Result& result) {
  const detail::FileReader reader(path);
  const Summary& summary = reader.contents().summary;
  const int ranks = options.ranks > 0 ? options.ranks : summary.world_size;
  result.json["path"] = path.native();
  result.json["step"] = summary.step;
  result.json["saved_ranks"] = summary.world_size;
  const std::string sizes =
      cat("it was saved by ", count_of(summary.world_size, "rank"), ", and the job has ", ranks);
  // Weights alone, such as imported ones, load on any number of ranks.
  const bool has_ranks = !std::ranges::all_of(reader.contents().entries.per_rank, is_bookkeeping);
  if (ranks != summary.world_size && has_ranks && !options.lenient) {
    choice.refusal =
        cat(quote(path), " is the one to load, but ", sizes, "; a lenient resume would take it");
    return;
  }
  result.lines.push_back(cat("A resume would load ", path.native(), " (step ", summary.step, ")."));
  if (!summary.finite) result.lines.emplace_back("It holds NaN or infinite numbers.");
  explain_exactness(reader, ranks, options, result);
}

}  // namespace

Result why(const std::string& checkpoint, const WhyOptions& options) {
  Choice choice = choose(checkpoint, options);
  Result result{{{"rejected", Value::List()},
                 {"path", {}},
                 {"exact", false},
                 {"inexact_because", Value::List()}}};
  for (const Rejected& file : choice.rejected) {
    result.json["rejected"].list().emplace_back(
        Value::Map{{"path", file.path.native()}, {"reason", file.reason}});
    result.lines.push_back(cat("Rejects ", file.path.filename().native(), ": ", file.reason));
  }
  if (!choice.note.empty()) result.lines.push_back(choice.note);
  if (choice.path) check_world(*choice.path, options, choice, result);
  if (!choice.refusal.empty()) {
    result.json["outcome"] = "refuse";
    result.json["reason"] = choice.refusal;
    result.lines.push_back("A resume would fail: " + choice.refusal);
    result.status = Status::no;
  } else if (choice.path) {
    result.json["outcome"] = "resume";
  } else {
    result.json["outcome"] = "fresh";
    result.lines.emplace_back("There is no checkpoint, so the job would start afresh.");
  }
  return result;
}

}  // namespace relight::cli
