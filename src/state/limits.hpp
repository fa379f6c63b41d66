#pragma once

#include <cstdint>

// Far above what jobs bring. A save refuses to pass them, and a load refuses a file that does
// before it takes the memory. docs/format.md lists them.
namespace relight::detail {

inline constexpr std::uint64_t longest_name_bytes = 4096;
inline constexpr std::uint64_t most_entries = 1'000'000;
inline constexpr int deepest_value = 150;
/// Of one JSON document: all replicated values together, or all those of one rank.
inline constexpr std::uint64_t longest_document_bytes = 256 << 20;
/// Of the large values that one document points to.
inline constexpr std::uint64_t most_bulk_bytes = std::uint64_t{1} << 30;
/// Of HDF5's own, the tables and the shared documents together.
inline constexpr std::uint64_t most_metadata_bytes = std::uint64_t{2} << 30;

}  // namespace relight::detail
