#include "python/bindings.hpp"
#include "python/options.hpp"
#include "python/reports.hpp"

struct relight::detail::RunAccess {
  static void follow(Run& run, const Sampler& sampler) { run.follow(sampler); }
};

namespace relight::python {
namespace {

using SharedRun = Closable<Run>;

Value config_as_value(const Config& config) {
  return Value::Map{{"values", config.values},
                    {"file", path_to_value(config.file)},
                    {"overrides", Value::of(config.overrides)}};
}

void bind_configs(nb::module_& module) {
  module.def("read_config",
             [](const Value& file) { return config_as_value(Config::read(path_from(file))); });
  module.def("override_config", [](const Value& given, nb::handle assignment) {
    Config config = config_options(given);
    config.set(text_of(assignment));
    return config_as_value(config);
  });
  module.def("config_at", [](const Value& given, nb::handle path) {
    return Value(config_options(given).at(text_of(path)));
  });
}

}  // namespace

void bind_runs(nb::module_& module) {
  using Self = const SharedRun&;
  nb::class_<SharedRun>(module, "Run")
      .def(
          "__init__",
          [](SharedRun* self, const Communicator& comm, const Value& directory,
             const Value& options) {
            new (self)
                SharedRun{make_joining<Run>(comm, path_from(directory), run_options(options))};
          },
          WithoutGil())
      .def("state", [](Self self) { return SharedState({self.open(), &self.open()->state()}); })
      .def(
          "follow",
          [](Self self, const Sampler& sampler) {
            detail::RunAccess::follow(*self.open(), sampler);
          },
          nb::keep_alive<1, 2>())
      .def("request_stop", [](Self self) { self.open()->request_stop(); })
      .def(
          "resume",
          [](Self self, const Value& options) {
            return as_value(self.open()->resume(resume_options(options)));
          },
          WithoutGil())
      .def("report", [](Self self, nb::handle metric,
                        double value) { self.open()->report(text_of(metric), value); })
      .def(
          "fence", [](Self self) { self.open()->fence(); }, WithoutGil())
      .def(
          "end_step",
          [](Self self, bool save) {
            const StepResult result = self.open()->end_step(save);
            return Value(Value::List{result.stop, as_value(result.saved)});
          },
          WithoutGil())
      .def(
          "stop_requested", [](Self self) { return self.open()->stop_requested(); }, WithoutGil())
      .def(
          "save", [](Self self) { return as_value(self.open()->save()); }, WithoutGil())
      .def(
          "finish", [](Self self) { return self.open()->finish(); }, WithoutGil())
      .def("close", &SharedRun::close)
      .def_prop_rw(
          "step", [](Self self) { return self.open()->step(); },
          [](Self self, std::int64_t step) { self.open()->set_step(step); })
      .def_prop_rw(
          "epoch", [](Self self) { return self.open()->train_state().epoch; },
          [](Self self, std::int64_t epoch) { self.open()->train_state().epoch = epoch; });
  module.def(
      "catch_signals", [](const Value& signals) { catch_signals(signal_options(signals)); },
      nb::arg().none());
  module.def(
      "find_checkpoint",
      [](const Value& name) { return path_to_value(find_checkpoint(path_from(name))); },
      WithoutGil());
  bind_configs(module);
}

}  // namespace relight::python
