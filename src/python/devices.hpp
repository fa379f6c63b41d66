#pragma once

#include "python/interpreter.hpp"
#include "state/device.hpp"

namespace relight::python {

/// An accelerator that a Python object drives: see `relight._torch.devices`. Each copy is done when
/// its call returns.
class PythonDevice final : public detail::Device {
 public:
  explicit PythonDevice(nb::handle driver) : driver_(hold(driver)) {}

  [[nodiscard]] const nb::object& driver() const { return *driver_; }

  [[nodiscard]] std::string model() const override;
  void follow_users_stream() override;
  std::unique_ptr<detail::Mark> mark() override;
  std::shared_ptr<char> allocate_pinned(std::size_t bytes) override;

 private:
  void download_box(const TensorView& box, char* host) override { copy("download", box, host); }
  void upload_box(const TensorView& box, char* host) override { copy("upload", box, host); }
  void copy(const char* direction, const TensorView& box, char* host) const;

  Held driver_;
};

}  // namespace relight::python
