#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace relight::detail {

inline constexpr std::uint32_t format_version = 1;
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

  [[nodiscard]] std::string encode() const;
  /// Throws DamagedError, or IncompatibleError for a newer format.
  static Seal decode(std::string_view bytes);
};

}  // namespace relight::detail
