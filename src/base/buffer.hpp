#pragma once

#include <cstddef>
#include <memory>

namespace relight::detail {

/// Scratch memory that is reused and never cleared.
class Buffer {
 public:
  /// At least `bytes` bytes. What the buffer held is lost if it has to grow.
  char* reserve(std::size_t bytes) {
    if (bytes > capacity_) {
      data_.reset();
      capacity_ = 0;
      data_ = std::make_unique_for_overwrite<char[]>(bytes);
      capacity_ = bytes;
    }
    return data_.get();
  }

  /// For memory that a call which never finished may still touch.
  void leak() {
    [[maybe_unused]] const char* forgotten = data_.release();
    capacity_ = 0;
  }

 private:
  std::unique_ptr<char[]> data_;
  std::size_t capacity_ = 0;
};

}  // namespace relight::detail
