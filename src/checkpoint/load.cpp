#include "checkpoint/load.hpp"

#include <algorithm>
#include <memory>

#include "base/clock.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "checkpoint/checkpointer.hpp"
#include "checkpoint/load_report.hpp"
#include "checkpoint/save.hpp"
#include "comm/agreement.hpp"
#include "comm/shuffle.hpp"
#include "rng/process_generators.hpp"
#include "state/names.hpp"
#include "transfer/settings.hpp"

namespace relight::detail {
namespace {

/// Returns the options with the environment's settings filled in.
LoadOptions check_arguments(Group& group, const std::filesystem::path& path,
                            std::span<const Tracked> tracked, LoadOptions options) {
  settle_io_options(group, options.io, options.tuning);
  on_all(group, [&] {
    check_file_path(path);
    require_no_random_scope();
  });
  Packer arguments;
  arguments.put(path.native()).put(options.io).put(options.world).put(options.keys);
  arguments.put(options.only).put(options.verify).put(options.new_ranks).put(options.require_exact);
  arguments.put(options.settings).put(options.exclude).put(options.dtypes);
  for (const auto& [from, to] : options.renames) arguments.put(from).put(to);
  require_same(group, arguments.bytes(), "path and options to a load");

  for (const std::string& name : options.only) {
    if (!group.any(std::ranges::count(tracked, name, &Tracked::name) > 0)) {
      throw UsageError(cat("the load is to fill ", quote(name), ", which no rank tracks"));
    }
  }
  return options;
}

void require_replacing(Group& group, const std::filesystem::path& path, const LoadPlan& plan,
                       const TextSet& overwritten) {
  std::vector<std::string> left;
  std::ranges::copy_if(plan.kept, std::back_inserter(left),
                       [&](const std::string& name) { return overwritten.find(name).has_value(); });
  left = union_of(group, left);
  if (left.empty()) return;
  throw IncompatibleError(cat(quote(path), " would not replace what a damaged checkpoint has ",
                              "overwritten: ", list_some(left), ". Resume with verify = first."));
}

/// Runs the part of a load after which a failure no longer leaves the state as it was.
void changing_state(Group& group, std::string_view consequence, const std::function<void()>& work) {
  try {
    agreeing(group, [&](Group& /*the same ranks*/) { work(); });
  } catch (const Error&) {
    Failure failure = Failure::current();
    failure.message += cat(" (", consequence, ")");
    failure.raise();
  }
}

Loaded match_and_read(Group& group, const std::filesystem::path& path, const State& state,
                      const LoadOptions& given, TextSet& overwritten, const Elsewhere* elsewhere) {
  const Stopwatch stopwatch;
  std::map<std::string, double> phase_seconds;
  auto end_phase = [&, phase = Stopwatch()](const char* name) mutable {
    phase_seconds[name] = std::exchange(phase, {}).seconds();
  };
  const std::vector<Tracked> tracked = all_tracked(state);
  const LoadOptions options = check_arguments(group, path, tracked, given);

  OpenCheckpoint checkpoint(group, path, options.io, options.tuning, elsewhere);
  std::unique_ptr<StoredEntries> listed;
  Exclusions exclusions(options.exclude);
  on_all(group, [&] {
    listed = std::make_unique<StoredEntries>(checkpoint.contents(), options, exclusions);
  });
  const StoredEntries& entries = *listed;
  const OwnEntries own = OwnEntries::read(group, checkpoint, entries, tracked, options.world);

  end_phase("open");

  LoadPlan plan;
  on_all(group, [&] {
    LoadSink sink(group, checkpoint, entries, own, options, exclusions);
    sink.launch = StateAccess::launch(state);
    try {
      Walk::run(tracked, sink, [&](const Tracked& object) {
        const std::string name = escape(object.name);
        return is_chosen(options, name) && (is_reserved(name) || !exclusions.match(name));
      });
      sink.follow_users_streams();
      plan = sink.take_plan();
    } catch (const IncompatibleError&) {
      rethrow_with(cat(quote(path), " does not fit"));
    }
  });
  LoadReport report =
      check_load(group, path, checkpoint.contents(), entries, plan, exclusions, options);
  require_replacing(group, path, plan, overwritten);
  end_phase("match");
  if (options.verify == Verify::first) checkpoint.verify(plan.targets);

  overwritten.reserve(plan.filled.size(), plan.filled.total_bytes());
  for (std::size_t i = 0; i < plan.filled.size(); ++i) overwritten.insert(plan.filled[i]);
  std::exchange(plan.filled, {});
  changing_state(group, "live tensors were overwritten", [&] {
    checkpoint.read(std::exchange(plan.targets, {}));
    on_all(group, [&] {
      for (const auto& check : plan.checks) check();
    });
  });
  end_phase("read");
  changing_state(group, "the state is partly loaded", [&] {
    on_all(group, [&] {
      for (const auto& change : plan.changes) change();
      for (const auto& change : plan.generator_changes) change();
    });
  });
  if (group.is_root() && !report.overwritten_settings.empty()) {
    log_warning(cat("the load has set back settings that the program has changed: ",
                    list_some(report.overwritten_settings, "; "),
                    ". Load with settings = new to go on with the new ones."));
  }
  report.io = checkpoint.io();
  report.phase_seconds = std::move(phase_seconds);
  report.seconds = stopwatch.seconds();
  return {std::move(report), checkpoint.contents().summary, checkpoint.contents().config};
}

}  // namespace

Loaded load_file(Group& group, const std::filesystem::path& path, const State& state,
                 const LoadOptions& given, TextSet& overwritten, const Elsewhere* elsewhere) {
  Checkpointer::of(state).wait(group);
  Loaded loaded;
  agreeing(group, [&](Group& ranks) {
    loaded = match_and_read(ranks, path, state, given, overwritten, elsewhere);
  });
  return loaded;
}

}  // namespace relight::detail
