#pragma once

#include <cstddef>
#include <cstdint>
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

/// Whole pages for large copies. They are huge where the kernel allows, and a forked data worker
/// does not inherit them, so they are never copied on write.
class Pages {
 public:
  Pages() = default;
  ~Pages() { release(); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  /// At least `bytes` bytes. What the pages held may be lost. Throws std::bad_alloc.
  char* reserve(std::size_t bytes);

 private:
  void release();

  char* data_ = nullptr;
  std::size_t size_ = 0;
};

/// A copy that bypasses the caches: faster for bytes that will not be read soon.
void stream_copy(char* to, const char* from, std::size_t size);

/// For many short ones. Other threads see them once this is gone.
class StreamCopier {
 public:
  StreamCopier() = default;
  ~StreamCopier();
  StreamCopier(const StreamCopier&) = delete;
  StreamCopier& operator=(const StreamCopier&) = delete;

  void copy(char* to, const char* from, std::size_t size);

 private:
  bool has_streamed_ = false;
};

/// What this machine, and this process's control groups, could still give.
std::uint64_t available_memory_bytes();

/// The number after `key` in a file like /proc/meminfo, or 0.
std::uint64_t number_in_table(const char* path, const char* key);

}  // namespace relight::detail
