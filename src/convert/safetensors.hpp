#pragma once

#include <span>
#include <string>
#include <vector>

#include "relight/tensor.hpp"

// The header of a safetensors file: its length in 8 bytes, then JSON.
namespace relight::convert {

/// That of the format's own reader.
inline constexpr std::uint64_t longest_header_bytes = 100'000'000;

struct SafeTensor {
  std::string key;
  DType dtype = DType::uint8;
  Shape shape{};
  /// From the end of the header.
  std::uint64_t offset = 0;
};

/// In the order of their bytes, which they must cover exactly. Throws an Error that says what is
/// wrong.
std::vector<SafeTensor> parse_safetensors_header(std::string_view json, std::uint64_t data_bytes);

/// With its length. Throws UsageError for what the format cannot hold.
std::string encode_safetensors_header(std::span<const SafeTensor> tensors);

}  // namespace relight::convert
