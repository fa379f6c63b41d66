#include "python/interpreter.hpp"

#include <array>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "python/values.hpp"

namespace relight::python {
namespace {

using detail::Failure;

/// In the order of Failure::Kind.
constexpr std::array error_classes = {"UsageError", "CallbackError", "IoError", "IncompatibleError",
                                      "DamagedError"};

nb::object errors_module() { return nb::module_::import_("relight._errors"); }

/// Before Python 3.12, what C code raises may still be only the arguments of the exception.
nb::object instance_of(const nb::python_error& error) {
  PyObject* type = nb::borrow(error.type()).release().ptr();
  PyObject* value = nb::borrow(error.value()).release().ptr();
  PyObject* traceback = error.traceback().release().ptr();
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return nb::steal(value);
}

void set_python_error(const Error& error) {
  const auto kind = static_cast<std::size_t>(Failure::current().kind);
  const nb::object raised = errors_module().attr("from_core")(
      error_classes.at(kind), to_python(detail::printable(error.what())),
      to_python(Value::of(error.rank())), error.on_every_rank());
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
}

}  // namespace

Held hold(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](nb::object* held) {
            // The core's static tables outlive the interpreter.
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

void throw_as_error(const nb::python_error& error) {
  const nb::object errors = errors_module();
  Failure failure{.message = text_of(errors.attr("for_core")(instance_of(error)))};
  for (std::size_t kind = 0; kind < error_classes.size(); ++kind) {
    if (error.matches(errors.attr(error_classes.at(kind))))
      failure.kind = static_cast<Failure::Kind>(kind);
  }
  failure.raise();
}

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      set_python_error(error);
    }
  });
}

}  // namespace relight::python
