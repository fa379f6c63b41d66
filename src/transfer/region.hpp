#pragma once

#include <cstdint>
#include <string>

#include "state/strided.hpp"

namespace relight::detail {

enum class Route : std::uint8_t {
  /// Not moved at all.
  none,
  /// Each holder reads or writes its own pieces.
  in_place,
  /// Through aggregators, which own aligned windows of the file and read or write all of it.
  aggregated,
};

/// Bytes of the file under one checksum: a tensor, or one part of a rank's row. Every rank knows
/// all regions, and only its own pieces.
struct Region {
  std::string dataset{};
  DType dtype = DType::uint8;
  Shape shape{};
  std::uint64_t file_offset = 0;
  /// Rows share their dataset: where this one starts in it.
  std::int64_t dataset_offset = 0;
  std::uint32_t crc = 0;
  Route route = Route::none;

  [[nodiscard]] Range file_range() const {
    return {file_offset, file_offset + byte_count(dtype, shape)};
  }
};

/// A box of a region that this rank has in memory. Never empty. In a row, the box is a range of
/// bytes and the memory has a type and shape of its own.
struct Piece {
  std::size_t region = 0;
  Box box{};
  TensorView memory{};
  /// Of the holders that share the writing or reading of this box, which one this is.
  std::uint32_t share = 0;
  std::uint32_t sharers = 1;
  /// For a shared read: the ranks of the holders 1, 2, 4, ... places before and after this one.
  struct Partners {
    int to = 0;
    int from = 0;
  };
  std::vector<Partners> partners{};
  /// Such as gradients, which a loss scaler lets overflow.
  bool may_be_non_finite = false;

  [[nodiscard]] Strided in_file(const Region& of) const {
    return Strided::in_file(of.file_offset, of.dtype, of.shape, box);
  }
};

}  // namespace relight::detail
