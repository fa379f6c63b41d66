#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace relight::detail {

/// A file has the lowest version that can hold it, so that older releases read most files.
inline constexpr std::uint32_t plain_format_version = 1;
inline constexpr std::uint32_t bulk_format_version = 2;
inline constexpr std::uint32_t newest_format_version = bulk_format_version;
inline constexpr std::size_t seal_bytes = 4096;

/// Bytes of the file, and their checksum.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t crc = 0;

  [[nodiscard]] bool ends_by(std::uint64_t end) const {
    return offset <= end && size <= end - offset;
  }
};

/// The start of the file, from which every other checksum hangs.
struct Seal {
  std::uint64_t file_bytes = 0;
  Extent extent_list{};
  Extent summary{};
  std::uint32_t format_version = plain_format_version;

  [[nodiscard]] std::string encode() const;
  /// Throws DamagedError, or IncompatibleError for a newer format.
  static Seal decode(std::string_view bytes);
};

}  // namespace relight::detail
