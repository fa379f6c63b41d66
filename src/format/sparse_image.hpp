#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "format/hdf5.hpp"
#include "state/strided.hpp"

namespace relight::detail {

/// A file in memory that holds only what was written, with an HDF5 driver for it. HDF5 lays out
/// checkpoints here and never meets a failing disk, from which it does not recover.
class SparseImage {
 public:
  SparseImage();
  SparseImage(const SparseImage&) = delete;
  SparseImage& operator=(const SparseImage&) = delete;

  /// Makes files that are created with `access_list` live in this image.
  void attach(hid_t access_list);

  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// In the order of writing. Throws std::bad_alloc if a write has found no memory.
  [[nodiscard]] const std::vector<Range>& written() const;
  /// Zeros where nothing was written.
  void read(Range range, char* out) const;

 private:
  struct Driver;
  static constexpr std::uint64_t page_bytes = 4096;

  void write(Range range, const char* bytes);

  h5::Handle driver_;
  std::unordered_map<std::uint64_t, std::array<char, page_bytes>> pages_;
  std::vector<Range> written_;
  std::uint64_t size_ = 0;
  bool lacked_memory_ = false;
};

}  // namespace relight::detail
