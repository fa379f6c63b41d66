#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/output.hpp"
#include "format/sealed_file.hpp"

namespace relight::cli {

/// Where a tensor lies in the file, be it a shared one or a rank's own.
struct StoredBytes {
  DType dtype = DType::uint8;
  Shape shape{};
  std::uint64_t offset = 0;
};

struct Findings {
  /// Entries, or the reason why the metadata was refused.
  std::vector<std::string> damaged;
  std::vector<std::string> not_finite;
};

/// Reads a whole checkpoint in one process, in bounded memory and with no MPI.
class Inspector {
 public:
  explicit Inspector(const std::filesystem::path& path);

  [[nodiscard]] const detail::File& file() const { return file_.file(); }
  [[nodiscard]] std::uint64_t file_bytes() const { return file_.seal().file_bytes; }
  [[nodiscard]] const detail::Contents& contents() const { return contents_; }

  /// Throws DamagedError.
  [[nodiscard]] detail::RankDocument document(std::size_t rank) const;
  [[nodiscard]] StoredBytes bytes_of(std::size_t rank, const detail::RankTensor& tensor) const;

  /// Reads every byte of data.
  [[nodiscard]] Findings verify() const;

 private:
  void verify_row(std::size_t rank, Progress& progress, Findings& findings) const;

  detail::SealedFile file_;
  detail::Contents contents_;
};

/// As Inspector::verify, and damaged metadata is a finding too.
Findings verify_file(const std::filesystem::path& path, bool with_data = true);

/// "model/w on rank 3"
std::string on_rank(const std::string& name, std::size_t rank);

inline constexpr std::uint64_t inspection_block_bytes = 1 << 20;

}  // namespace relight::cli
