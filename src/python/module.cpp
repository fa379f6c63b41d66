#include "base/log.hpp"
#include "python/bindings.hpp"
#include "run/provenance.hpp"

namespace relight::python {
namespace {

void set_python_log_handler(const Held& handler) {
  if (handler->is_none()) {
    set_log_handler(nullptr);
    return;
  }
  set_log_handler([handler](LogLevel level, std::string_view line) {
    with_python([&] { (*handler)(level == LogLevel::warning ? "warning" : "info", Value(line)); });
  });
}

void bind_all(nb::module_& module) {
  // The core's tables of generators and devices last as long as the process.
  nb::set_leak_warnings(false);
  translate_errors();
  module.attr("version") = RELIGHT_VERSION;
  module.def("warn", [](const Value& line) { detail::log_warning(line.string()); }, WithoutGil());
  module.def("inform", [](const Value& line) { detail::log_info(line.string()); }, WithoutGil());
  module.def("register_library", [](const Value& name, const Value& version) {
    detail::register_library(name.string(), version.string());
  });
  module.def(
      "set_log_handler",
      [](nb::handle handler) {
        const Held held = hold(handler);
        // A thread that is in the old handler has the log's lock, and wants the GIL.
        const nb::gil_scoped_release released;
        set_python_log_handler(held);
      },
      nb::arg().none());
  bind_communicators(module);
  bind_devices(module);
  bind_data(module);
  bind_workers(module);
  bind_entries(module);
  bind_checkpoints(module);
  bind_files(module);
  bind_generators(module);
  bind_runs(module);
}

}  // namespace
}  // namespace relight::python

NB_MODULE(_core, module) {  // NOLINT: the macro's names and parameters are nanobind's
  relight::python::bind_all(module);
}
