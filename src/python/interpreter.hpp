#pragma once

#include <nanobind/nanobind.h>

#include <memory>

// The core runs without the GIL, so all that calls back into Python, or lets go of one of its
// objects, passes through here.
namespace relight::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// A reference that any thread may copy and drop.
using Held = std::shared_ptr<nb::object>;
Held hold(nb::handle object);

/// Throws the Relight error of the same kind, or else a CallbackError.
[[noreturn]] void throw_as_error(const nb::python_error& error);

/// Runs `work` with the GIL, on any thread.
template <class Work>
auto with_python(const Work& work) {
  const nb::gil_scoped_acquire gil;
  try {
    return work();
  } catch (const nb::python_error& error) {
    throw_as_error(error);
  }
}

/// For objects whose destructors join threads, which may be waiting for the GIL.
template <class T, class... Arguments>
std::shared_ptr<T> make_joining(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](T* object) {
            const nb::gil_scoped_acquire gil;
            const nb::gil_scoped_release released;
            delete object;
          }};
}

/// Makes Relight's errors leave the module as the classes of `relight._errors`.
void translate_errors();

}  // namespace relight::python
