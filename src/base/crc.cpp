#include "base/crc.hpp"

#include <libdeflate.h>
#include <zlib.h>

namespace relight::detail {

static_assert(sizeof(z_off_t) == 8, "zlib must take 64-bit lengths");

std::uint32_t crc32(std::string_view bytes, std::uint32_t before) {
  // libdeflate takes a null pointer as a request for the initial value.
  return bytes.empty() ? before : libdeflate_crc32(before, bytes.data(), bytes.size());
}

std::uint32_t sparse_crc(std::string_view bytes, std::uint64_t bytes_after) {
  // Without its two inversions, a CRC is linear.
  const std::uint32_t linear = ~crc32(bytes, ~std::uint32_t{0});
  return static_cast<std::uint32_t>(crc32_combine(linear, 0, static_cast<z_off_t>(bytes_after)));
}

void CrcPart::add(std::uint64_t offset, std::string_view bytes) {
  if (offset < end_) {
    settled_ = value();
    running_ = 0;
  }
  const std::uint64_t end = offset + bytes.size();
  if (running_ == 0 || offset == end_) {
    running_ = crc32(bytes, running_);
  } else {
    if (end - end_ != step_bytes_) {
      step_bytes_ = end - end_;
      step_operator_ = crc32_combine_gen(static_cast<z_off_t>(step_bytes_));
    }
    running_ = static_cast<std::uint32_t>(crc32_combine_op(running_, crc32(bytes), step_operator_));
  }
  end_ = end;
}

std::uint32_t CrcPart::value() const {
  if (running_ == 0 || end_ == range_end_) return settled_ ^ running_;
  const auto bytes_after = static_cast<z_off_t>(range_end_ - end_);
  return settled_ ^ static_cast<std::uint32_t>(crc32_combine(running_, 0, bytes_after));
}

}  // namespace relight::detail
