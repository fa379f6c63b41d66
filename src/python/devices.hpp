#pragma once

#include "python/interpreter.hpp"
#include "state/device.hpp"

namespace relight::python {

/// An accelerator that a Python object drives: see `relight._adapters.torch.devices`.
class PythonDevice final : public detail::Device {
 public:
  explicit PythonDevice(nb::handle driver) : driver_(hold(driver)) {}

  [[nodiscard]] const nb::object& driver() const { return *driver_; }

  [[nodiscard]] std::string model() const override;
  [[nodiscard]] Room room() const override;
  TensorView allocate(std::uint64_t bytes) override;
  void follow_users_stream() override;
  std::unique_ptr<detail::Mark> mark() override;
  std::shared_ptr<char> allocate_pinned(std::size_t bytes) override;
  void sum_rows(const TensorView& rows, char* host) override;

 private:
  void download_box(const TensorView& box, char* host) override;
  void upload_box(const TensorView& box, char* host) override;
  void pack_boxes(const PlacedBoxes& boxes, const TensorView& area) override;
  void queue(const char* work, const TensorView& box, char* host, std::uint64_t bytes) const;

  Held driver_;
};

}  // namespace relight::python
