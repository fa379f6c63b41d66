#pragma once

#include <cstdint>
#include <string>
#include <string_view>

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

/// Bytes of the file under one checksum: a tensor, or one part of a rank's row. A rank lists only
/// the regions that it has to do with, and they point into its other tables.
struct Region {
  /// Among all regions of the file.
  std::uint32_t number = 0;
  DType dtype = DType::uint8;
  /// A tensor's, or that of the dataset which the rows share.
  std::string_view name{};
  /// Null in a row, which is plain bytes.
  const Shape* shape = nullptr;
  Range file_range{};
  /// Where a row starts in its dataset.
  std::int64_t dataset_offset = 0;
  std::uint32_t crc = 0;
  Route route = Route::none;
  /// On exactly one rank, which tells the aggregators of the region and brings in its `crc`.
  bool is_led_here = false;

  [[nodiscard]] std::string dataset() const;
  [[nodiscard]] Shape extents() const {
    return shape != nullptr ? *shape : Shape{static_cast<std::int64_t>(file_range.size())};
  }
};

/// A box of a region that this rank has in memory. Never empty.
struct Piece {
  /// In this rank's list.
  std::uint32_t region = 0;
  /// Such as gradients, which a loss scaler lets overflow.
  bool may_be_non_finite = false;
  /// In a row, its offset counts bytes, and its tensor has a type and shape of its own.
  const Shard* shard = nullptr;
  /// Of the holders that share the writing or reading of this box, which one this is.
  std::uint32_t share = 0;
  std::uint32_t sharers = 1;
  /// For a shared read: the ranks of the holders 1, 2, 4, ... places before and after this one.
  struct Partners {
    int to = 0;
    int from = 0;
  };
  std::vector<Partners> partners{};

  [[nodiscard]] const TensorView& memory() const { return shard->tensor; }
  [[nodiscard]] Box box(const Region& of) const;
  [[nodiscard]] Strided in_file(const Region& of) const;
};

/// What some ranks have learned about a region's bytes.
struct RegionSum {
  std::uint32_t region = 0;
  /// A part, as of a CrcPart.
  std::uint32_t crc = 0;
  /// The bits of `special_values`.
  std::uint32_t specials = 0;
};

}  // namespace relight::detail
