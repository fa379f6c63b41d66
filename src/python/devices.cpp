#include "python/devices.hpp"

#include <nanobind/stl/shared_ptr.h>

#include "python/bindings.hpp"

namespace relight::python {
namespace {

struct ReachedMark final : detail::Mark {
  [[nodiscard]] bool is_reached() const override { return true; }
  void hold_users_stream() const override {}
};

}  // namespace

std::string PythonDevice::model() const {
  return with_python([&] { return text_of(driver_->attr("model")()); });
}

void PythonDevice::follow_users_stream() {
  with_python([&] { driver_->attr("wait_for_user")(); });
}

std::unique_ptr<detail::Mark> PythonDevice::mark() { return std::make_unique<ReachedMark>(); }

std::shared_ptr<char> PythonDevice::allocate_pinned(std::size_t bytes) {
  return with_python([&]() -> std::shared_ptr<char> {
    const nb::object pinned = driver_->attr("allocate_pinned")(bytes);
    return {hold(pinned), static_cast<char*>(PyLong_AsVoidPtr(pinned.attr("data_ptr")().ptr()))};
  });
}

void PythonDevice::copy(const char* direction, const TensorView& box, char* host) const {
  with_python([&] {
    const auto bytes = static_cast<Py_ssize_t>(detail::byte_count(box.dtype, box.shape));
    driver_->attr(direction)(nb::handle(static_cast<PyObject*>(box.owner.get())),
                             reinterpret_cast<std::uintptr_t>(box.data), element_bytes(box.dtype),
                             Value::of(box.shape), Value::of(box.strides),
                             nb::steal(PyMemoryView_FromMemory(host, bytes, PyBUF_WRITE)));
  });
}

void bind_devices(nb::module_& module) {
  nb::class_<PythonDevice>(module, "Device").def(nb::init<nb::handle>());
}

}  // namespace relight::python
