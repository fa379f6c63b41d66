#include "python/devices.hpp"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "python/bindings.hpp"
#include "state/digest.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::python {
namespace {

class PythonMark final : public detail::Mark {
 public:
  explicit PythonMark(Held driver)
      : driver_(std::move(driver)), event_(hold(driver_->attr("mark")())) {}

  [[nodiscard]] bool is_reached() const override {
    return with_python([&] { return nb::cast<bool>(driver_->attr("is_reached")(*event_)); });
  }
  void hold_users_stream() const override {
    with_python([&] { driver_->attr("hold_users_stream")(*event_); });
  }

 private:
  Held driver_;
  Held event_;
};

/// The owner of a view on a Python device points to the storage that it lies in.
nb::tuple box_for_driver(const TensorView& box) {
  return nb::make_tuple(nb::handle(static_cast<PyObject*>(box.owner.get())),
                        reinterpret_cast<std::uintptr_t>(box.data), element_bytes(box.dtype),
                        box.shape, box.strides);
}

char* address_of(nb::handle tensor) {
  return static_cast<char*>(PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr()));
}

}  // namespace

std::string PythonDevice::model() const {
  return with_python([&] { return text_of(driver_->attr("model")()); });
}

detail::Device::Room PythonDevice::room() const {
  return with_python([&] {
    const nb::object room = driver_->attr("room")();
    return Room{nb::cast<std::uint64_t>(room[0]), nb::cast<std::uint64_t>(room[1])};
  });
}

TensorView PythonDevice::allocate(std::uint64_t bytes) {
  return with_python([&]() -> TensorView {
    const nb::object area = driver_->attr("allocate")(bytes).attr("untyped_storage")();
    return {address_of(area),
            DType::uint8,
            {static_cast<std::int64_t>(bytes)},
            {1},
            std::shared_ptr<void>(hold(area), area.ptr())};
  });
}

void PythonDevice::follow_users_stream() {
  with_python([&] { driver_->attr("follow_users_stream")(); });
}

std::unique_ptr<detail::Mark> PythonDevice::mark() {
  return with_python([&] { return std::make_unique<PythonMark>(driver_); });
}

std::shared_ptr<char> PythonDevice::allocate_pinned(std::size_t bytes) {
  return with_python([&]() -> std::shared_ptr<char> {
    const nb::object pinned = driver_->attr("allocate_pinned")(bytes);
    return {hold(pinned), address_of(pinned)};
  });
}

void PythonDevice::sum_rows(const TensorView& rows, char* host) {
  queue("sum_rows", rows, host, static_cast<std::uint64_t>(rows.shape[0]) * sizeof(std::uint64_t));
}

void PythonDevice::download_box(const TensorView& box, char* host) {
  queue("download", box, host, detail::byte_count(box.dtype, box.shape));
}

void PythonDevice::upload_box(const TensorView& box, char* host) {
  queue("upload", box, host, detail::byte_count(box.dtype, box.shape));
}

void PythonDevice::pack_boxes(const PlacedBoxes& boxes, const TensorView& area) {
  with_python([&] {
    nb::list pairs;
    for (const auto& [box, offset] : boxes) {
      const TensorView target = detail::part_of(area, offset, box.dtype, box.shape);
      pairs.append(nb::make_tuple(box_for_driver(box), box_for_driver(target)));
    }
    driver_->attr("pack")(pairs);
  });
}

void PythonDevice::queue(const char* work, const TensorView& box, char* host,
                         std::uint64_t bytes) const {
  with_python([&] {
    const auto size = static_cast<Py_ssize_t>(bytes);
    driver_->attr(work)(box_for_driver(box),
                        nb::steal(PyMemoryView_FromMemory(host, size, PyBUF_WRITE)));
  });
}

void bind_devices(nb::module_& module) {
  nb::class_<PythonDevice>(module, "Device").def(nb::init<nb::handle>());
  module.def("digest_keys", [] {
    return nb::bytes(detail::digest_keys().data(), detail::digest_keys().size_bytes());
  });
}

}  // namespace relight::python
