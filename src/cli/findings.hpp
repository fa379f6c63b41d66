#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/output.hpp"
#include "format/file_reader.hpp"

namespace relight::cli {

struct Findings {
  /// Entries, or the reason why the metadata was refused.
  std::vector<std::string> damaged;
  std::vector<std::string> not_finite;
};

/// Reads every byte of data, in bounded memory.
Findings verify_data(const detail::FileReader& reader);
/// The same, and damaged metadata is a finding too.
Findings verify_file(const std::filesystem::path& path, bool with_data = true);

/// "model/w on rank 3"
std::string on_rank(const std::string& name, std::size_t rank);

inline constexpr std::uint64_t inspection_block_bytes = 1 << 20;

}  // namespace relight::cli
