#include "python/options.hpp"

#include "base/text.hpp"

namespace relight::python {
namespace {

template <class T>
using Choices = std::initializer_list<std::pair<const char*, T>>;

std::chrono::milliseconds duration_from(const Value& seconds) {
  constexpr double ages = 1e12;
  if (std::isnan(seconds.real())) detail::throw_not_a("a number of seconds", seconds);
  return std::chrono::milliseconds(
      static_cast<std::int64_t>(std::ceil(std::clamp(seconds.real(), -ages, ages) * 1000)));
}

class Arguments {
 public:
  explicit Arguments(const Value& given) : given_(given) {}
  /// The fields of one of Python's groups of options.
  Arguments(const Value& given, std::string_view type) : given_(given) {
    if (given.type() != Value::Type::map)
      detail::throw_not_a(detail::cat("a relight.", type), given);
  }

  template <class T, class Convert>
  void read(const char* name, T& target, Convert convert) const {
    const Value* found = given_.find(name);
    if (found == nullptr || found->is_null()) return;
    try {
      target = convert(*found);
    } catch (const Error& error) {
      throw UsageError(detail::cat(name, ": ", error.what()));
    }
  }

  template <class T>
  void read(const char* name, T& target) const {
    read(name, target, [](const Value& value) { return value.as<T>(); });
  }

  template <class T>
  void choose(const char* name, T& target, Choices<T> choices) const {
    read(name, target, [&](const Value& value) {
      std::string words;
      for (const auto& [word, choice] : choices) {
        if (value == Value(word)) return choice;
        words += detail::cat(words.empty() ? "'" : " or '", word, '\'');
      }
      detail::throw_not_a(words, value);
    });
  }

 private:
  const Value& given_;
};

IoTuning tuning_from(const Value& given) {
  const Arguments in(given, "IoTuning");
  IoTuning tuning;
  in.read("alignment_bytes", tuning.alignment_bytes);
  in.read("threads", tuning.threads);
  in.read("hints", tuning.hints);
  in.read("visibility_timeout", tuning.visibility_timeout, duration_from);
  in.read("collective_timeout", tuning.collective_timeout, duration_from);
  return tuning;
}

void read_io(const Arguments& in, auto& options) {
  in.read("io", options.io, [](const Value& name) { return parse_io(name.string()); });
  in.read("tuning", options.tuning, tuning_from);
}

void read_matching(const Arguments& in, auto& options) {
  const Choices<Match> matches = {{"strict", Match::strict}, {"lenient", Match::lenient}};
  in.choose("world", options.world, matches);
  in.choose("keys", options.keys, matches);
  in.choose("dtypes", options.dtypes, matches);
  in.read("exclude", options.exclude);
  in.read("renames", options.renames);
  in.choose("verify", options.verify,
            {{"while_reading", Verify::while_reading}, {"first", Verify::first}});
  in.choose("new_ranks", options.new_ranks,
            {{"fresh_streams", NewRanks::fresh_streams}, {"copy_rank_0", NewRanks::copy_rank_0}});
  in.read("require_exact", options.require_exact);
  in.choose("settings", options.settings,
            {{"saved", Settings::saved}, {"new", Settings::new_ones}});
}

Interval interval_from(const Value& given) {
  if (given == Value("auto")) return {.automatic = true};
  if (given.type() == Value::Type::string)
    detail::throw_not_a("'auto', a number of steps or a relight.Interval", given);
  if (given.type() != Value::Type::map) return {.steps = given.integer()};
  const Arguments in(given);
  Interval interval;
  in.read("steps", interval.steps);
  in.read("seconds", interval.time, duration_from);
  return interval;
}

Keep keep_from(const Value& given) {
  const Arguments in(given, "Keep");
  Keep keep;
  in.read("last", keep.last);
  in.read("best", keep.best);
  in.read("metric", keep.metric);
  in.read("higher_is_better", keep.higher_is_better);
  in.read("promote_every", keep.promote_every);
  return keep;
}

template <class Tier>
Tier tier_from(const Value& given) {
  const Arguments in(given, std::is_same_v<Tier, Local> ? "Local" : "Recovery");
  Tier tier;
  in.read("every", tier.every, interval_from);
  in.read("directory", tier.directory, path_from);
  return tier;
}

}  // namespace

std::string path_from(const Value& bytes) {
  if (bytes.type() == Value::Type::string) return bytes.string();
  return {bytes.bytes().begin(), bytes.bytes().end()};
}

Value path_to_value(const std::filesystem::path& path) {
  return Value::Bytes(path.native().begin(), path.native().end());
}

SaveOptions save_options(const Value& given) {
  const Arguments in(given);
  SaveOptions options;
  read_io(in, options);
  in.read("step", options.step);
  in.read("compare_replicas", options.compare_replicas);
  return options;
}

LoadOptions load_options(const Value& given) {
  const Arguments in(given);
  LoadOptions options;
  read_io(in, options);
  read_matching(in, options);
  in.read("only", options.only);
  return options;
}

Background background_options(const Value& given) {
  const Arguments in(given, "Background");
  Background background;
  in.read("overlapped", background.overlapped);
  in.choose("when_busy", background.when_busy,
            {{"wait", WhenBusy::wait}, {"skip", WhenBusy::skip}});
  in.read("memory_bytes", background.memory_bytes);
  return background;
}

Signals signal_options(const Value& given) {
  Signals signals;
  if (given.is_null()) return signals;
  const Arguments in(given, "Signals");
  in.read("stop", signals.stop);
  in.read("save", signals.save);
  return signals;
}

Config config_options(const Value& given) {
  const Arguments in(given);
  Config config;
  in.read("values", config.values);
  in.read("file", config.file, path_from);
  in.read("overrides", config.overrides);
  return config;
}

RunOptions run_options(const Value& given) {
  const Arguments in(given);
  RunOptions options;
  read_io(in, options);
  in.read("save_every", options.save_every, interval_from);
  in.read("save_at", options.save_at);
  in.read("save_on_improvement", options.save_on_improvement);
  in.read("stop_at_step", options.stop_at_step);
  in.read("keep", options.keep, keep_from);
  in.read("recovery", options.recovery, tier_from<Recovery>);
  in.read("local", options.local, tier_from<Local>);
  in.read("time_between_failures", options.time_between_failures, duration_from);
  in.read("background", options.background, background_options);
  in.read("signals", options.signals, signal_options);
  in.read("end_time", options.end_time, [](const Value& since_1970) {
    // The clock counts nanoseconds, and ends in 2262.
    const std::chrono::milliseconds last = std::chrono::years(290);
    return std::chrono::system_clock::time_point(
        std::clamp(duration_from(since_1970), -last, last));
  });
  in.read("end_margin", options.end_margin, duration_from);
  in.read("file_name", options.file_name);
  in.read("config", options.config, config_options);
  in.read("architecture", options.architecture);
  in.read("trial", options.trial);
  in.read("compare_replicas", options.compare_replicas);
  in.read("lock_timeout", options.lock_timeout, duration_from);
  return options;
}

ResumeOptions resume_options(const Value& given) {
  const Arguments in(given);
  ResumeOptions options;
  read_matching(in, options);
  in.read("start", options.from, [](const Value& start) {
    if (start.type() == Value::Type::integer) return Start::at_or_before(start.integer());
    return start.type() == Value::Type::bytes ? Start::file(path_from(start))
                                              : Start::parse(start.string());
  });
  in.read("initial_weights", options.initial_weights, path_from);
  in.read("weights", options.weights);
  return options;
}

SamplerOptions sampler_options(const Value& given) {
  const Arguments in(given);
  SamplerOptions options;
  in.read("size", options.size);
  in.read("global_batch", options.global_batch);
  in.read("seed", options.seed);
  in.choose("order", options.order,
            {{"torch", Order::torch},
             {"streaming", Order::streaming},
             {"sequential", Order::sequential}});
  in.choose("tail", options.tail,
            {{"pad", Tail::pad}, {"drop", Tail::drop}, {"uneven", Tail::uneven}});
  in.read("drop_last", options.drop_last);
  in.read("sources", options.sources, [](const Value& pairs) {
    std::vector<Source> sources;
    for (const Value& pair : pairs.list())
      sources.push_back({pair.list().at(0).as<std::size_t>(), pair.list().at(1).as<double>()});
    return sources;
  });
  return options;
}

StreamOptions stream_options(const Value& given) {
  const Arguments in(given);
  StreamOptions options;
  in.read("count", options.count);
  in.read("seed", options.seed);
  return options;
}

}  // namespace relight::python
