#include "checkpoint/background_save.hpp"
#include "python/bindings.hpp"
#include "python/options.hpp"
#include "python/reports.hpp"
#include "state/names.hpp"
#include "state/walk.hpp"

namespace relight::python {
namespace {

using detail::StateAccess;

std::function<void(const Entry&)> declaration_from(nb::handle declare) {
  return [held = hold(declare)](const Entry& entry) {
    with_python([&] { (*held)(PythonEntry{entry}); });
  };
}

struct Declaration final : Stateful {
  explicit Declaration(nb::handle declare) : function(declaration_from(declare)) {}
  void declare(const Entry& entry) override { function(entry); }
  std::function<void(const Entry&)> function;
};

void bind_states(nb::module_& module) {
  using Self = const SharedState&;
  nb::class_<SharedState>(module, "State")
      .def("__init__",
           [](SharedState* self, bool bare) {
             new (self) SharedState{make_joining<State>()};
             if (bare) StateAccess::make_bare(*self->open());
           })
      .def("track",
           [](Self self, nb::handle name, nb::handle declare, bool reads_all_ranks) {
             self.open()->track(name_from(name), std::make_shared<Declaration>(declare));
             StateAccess::tracked(*self.open()).back().reads_all_ranks = reads_all_ranks;
           })
      .def("track_reserved",
           [](Self self, nb::handle name, nb::handle declare) {
             StateAccess::tracked(*self.open())
                 .push_back({text_of(name), {}, declaration_from(declare)});
           })
      .def("close", &SharedState::close)
      .def("forget_tracked", [](Self self) { StateAccess::tracked(*self.open()).clear(); });
}

struct SharedPendingSave {
  std::shared_ptr<PendingSave> save;
};

void bind_pending_saves(nb::module_& module) {
  using Self = const SharedPendingSave&;
  nb::class_<SharedPendingSave>(module, "PendingSave")
      .def_prop_ro("skipped", [](Self self) { return self.save->skipped(); })
      .def(
          "fence", [](Self self) { self.save->fence(); }, WithoutGil())
      .def(
          "ready", [](Self self) { return self.save->ready(); }, WithoutGil())
      .def(
          "ends_within",
          [](Self self, int seconds) {
            detail::BackgroundSave* save = detail::BackgroundSave::behind(*self.save);
            return save == nullptr || save->ends_within(std::chrono::seconds(seconds));
          },
          WithoutGil())
      .def("wait", [](Self self) { return as_value(self.save->wait()); }, WithoutGil());
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  using Comm = const Communicator&;
  using Given = const Value&;
  bind_states(module);
  bind_pending_saves(module);
  module.def(
      "save",
      [](Comm comm, Given path, const SharedState& shared, Given options) {
        return as_value(save(comm, path_from(path), *shared.open(), save_options(options)));
      },
      WithoutGil());
  module.def(
      "save_async",
      [](Comm comm, Given path, const SharedState& shared, Given options) {
        return SharedPendingSave{make_joining<PendingSave>(
            save_async(comm, path_from(path), *shared.open(), save_options(options),
                       background_options(options)))};
      },
      WithoutGil());
  module.def(
      "load",
      [](Comm comm, Given path, const SharedState& shared, Given options) {
        return as_value(load(comm, path_from(path), *shared.open(), load_options(options)));
      },
      WithoutGil());
  module.def("tracked_name_of", [](nb::handle entry_name) {
    const std::string name = text_of(entry_name);
    return detail::is_reserved(name) ? Value()
                                     : Value(detail::unescape(detail::tracked_part(name)));
  });
}

}  // namespace relight::python
