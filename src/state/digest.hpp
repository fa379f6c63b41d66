#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "relight/tensor.hpp"

// A checksum for comparing replicas, which a device can take where it could not take a CRC: with
// one multiplication and one sum. It goes into no file.
//
// A tensor's row-major bytes, padded with zeros, are rows of signed 32-bit words. A row's sum is
// that of each word times the key of its column, in 64 bits. The keys are odd, so a change of one
// word always shows. The host mixes each sum with its row's number, and adds them up.
namespace relight::detail {

inline constexpr std::size_t digest_row_words = 4096;
inline constexpr std::uint64_t digest_row_bytes = digest_row_words * sizeof(std::int32_t);

std::span<const std::uint64_t, digest_row_words> digest_keys();

/// The same on the host and on any device, and for any strides. Waits for the devices, from which
/// only the rows' sums and each tensor's last, short row are downloaded.
std::vector<std::uint64_t> digests_of(std::span<const TensorView* const> tensors);

}  // namespace relight::detail
