#pragma once

#include "python/values.hpp"
#include "relight/error.hpp"
#include "relight/state.hpp"

// Each adds its part of `relight._core`. python/relight/_core.pyi has the signatures.
namespace relight::python {

void bind_communicators(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_entries(nb::module_& module);
void bind_generators(nb::module_& module);
void bind_checkpoints(nb::module_& module);
void bind_files(nb::module_& module);
void bind_runs(nb::module_& module);
void bind_data(nb::module_& module);
void bind_workers(nb::module_& module);

/// An Entry for Python, and a list that keeps alive what is declared on it.
struct PythonEntry {
  Entry entry;
  Held kept = hold(nb::list());

  [[nodiscard]] PythonEntry at(Entry other) const { return {std::move(other), kept}; }
};

/// `object` has the methods of a Generator.
std::shared_ptr<Generator> generator_from(nb::handle object);

/// Python can let go of it at a known time, whoever still holds the wrapper.
template <class T>
class Closable {
 public:
  explicit Closable(std::shared_ptr<T> object) : object_(std::move(object)) {}

  /// A copy, since a callback may close it during a call.
  [[nodiscard]] std::shared_ptr<T> open() const {
    if (!object_) throw UsageError("the run is closed");
    return object_;
  }
  void close() { object_.reset(); }

 private:
  std::shared_ptr<T> object_;
};

/// A State of its own, or a Run's.
using SharedState = Closable<State>;

}  // namespace relight::python
