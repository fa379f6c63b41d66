#pragma once

#include <cstdint>
#include <string_view>

namespace relight::detail {

/// zlib's CRC-32 of `bytes`, continuing from that of the bytes before them.
std::uint32_t crc32(std::string_view bytes, std::uint32_t before = 0);

/// What `bytes` add to the checksum of a range in which so many bytes follow them. That checksum is
/// the XOR over all that is written. Zeros add nothing, so gaps need not be known.
std::uint32_t sparse_crc(std::string_view bytes, std::uint64_t bytes_after);

/// One rank's part of the CRC-32 of a range of bytes. However the range is split among ranks,
/// the XOR of their parts is the CRC of the whole.
class CrcPart {
 public:
  explicit CrcPart(std::uint64_t range_end) : range_end_(range_end) {}

  /// Fastest in ascending order, and with equal steps.
  void add(std::uint64_t offset, std::string_view bytes);
  void add(const CrcPart& other) { settled_ ^= other.value(); }
  [[nodiscard]] std::uint32_t value() const;

 private:
  std::uint64_t range_end_;
  std::uint64_t end_ = 0;
  /// Of the bytes added in ascending order, as if the range stopped at `end_`.
  std::uint32_t running_ = 0;
  std::uint32_t settled_ = 0;
  std::uint64_t step_bytes_ = 0;
  std::uint64_t step_operator_ = 0;
};

}  // namespace relight::detail
