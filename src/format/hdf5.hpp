#pragma once

#include <hdf5.h>

#include <string_view>
#include <utility>

#include "relight/tensor.hpp"

// The one layer in which HDF5's calls are checked.
namespace relight::detail::h5 {

/// Throws IoError with HDF5's error stack.
[[noreturn]] void fail(std::string_view action);

template <class Result>
Result check(Result result, std::string_view action) {
  if (result < 0) fail(action);
  return result;
}

/// Owns an HDF5 identifier.
class Handle {
 public:
  using Close = herr_t (*)(hid_t);

  Handle() = default;
  Handle(hid_t id, Close closer, std::string_view action)
      : id_(check(id, action)), close_(closer) {}
  Handle(Handle&& other) noexcept
      : id_(std::exchange(other.id_, H5I_INVALID_HID)), close_(other.close_) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    std::swap(close_, other.close_);
    return *this;
  }
  /// Ignores errors, so whoever wrote must call `close`.
  ~Handle() {
    if (id_ >= 0) close_(id_);
  }

  operator hid_t() const { return id_; }

  /// Never tried twice: some versions crash on that.
  void close() { check(close_(std::exchange(id_, H5I_INVALID_HID)), "close"); }

 private:
  hid_t id_ = H5I_INVALID_HID;
  Close close_ = nullptr;
};

/// While it lives, HDF5 prints no errors. The application's own setting comes back afterwards.
class QuietErrors {
 public:
  QuietErrors();
  ~QuietErrors();
  QuietErrors(const QuietErrors&) = delete;
  QuietErrors& operator=(const QuietErrors&) = delete;

 private:
  H5E_auto2_t handler_ = nullptr;
  void* handler_data_ = nullptr;
};

Handle property_list(hid_t list_class);
/// Scalar if `shape` is empty.
Handle dataspace(const Shape& shape);
Handle copy_type(hid_t type);
/// UTF-8, padded with zeros.
Handle string_type(std::size_t bytes);
Handle compound_type(std::size_t bytes);
Handle element_type(DType dtype);

}  // namespace relight::detail::h5
