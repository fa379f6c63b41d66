#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "format/layout.hpp"
#include "state/dtype.hpp"
#include "store/file.hpp"

// Reading and checking a file's metadata. HDF5 takes no part, so damage cannot crash it.
namespace relight::detail {

/// Bytes by dataset.
using Sections = std::map<std::string, std::string, std::less<>>;
using SectionViews = std::map<std::string_view, std::string_view>;

/// Of the bytes that the file has there now.
std::uint32_t crc_in_file(const File& file, const Extent& extent);

/// Throws DamagedError: "'<path>' is modified or damaged: <reason>".
[[noreturn]] void throw_damaged(const std::filesystem::path& path, std::string_view reason);
/// Runs `parse`. Whatever it finds wrong with the file's content counts as damage.
void parse_or_damaged(const std::filesystem::path& path, const std::function<void()>& parse);

/// The fields of /meta/summary that every checkpoint has.
struct Summary {
  std::int64_t step = 0;
  int world_size = 1;
  bool finite = true;
  /// Seconds since 1970.
  double saved_at = 0;
  /// What a Run adds; null in a file without one.
  Value run{};
  /// Zeros if the writer did not count, whatever `finite` says.
  NonFinite counted{};

  /// The worst there is, if it is not finite and was not counted.
  [[nodiscard]] NonFinite non_finite() const {
    return finite || counted.any() ? counted : NonFinite{INT64_MAX, INT64_MAX};
  }
  [[nodiscard]] Value to_value() const;
  static Summary from_value(const Value& value);
};

/// The sections, parsed and checked against each other.
struct Contents {
  Summary summary{};
  Index tensors{};
  IndexWidths index_widths{};
  Value::Map values{};
  EntryLists entries{};
  std::vector<RankRow> rows{};
  std::uint64_t rank_documents_offset = 0;
  std::uint64_t rank_tensors_offset = 0;
  /// Null in a file without a Run.
  Value config{};
  Value provenance{};

  [[nodiscard]] std::size_t entry_count() const {
    return tensors.size() + values.size() + entries.per_rank.size();
  }

  /// `path` is for messages.
  static Contents parse(const std::filesystem::path& path, std::uint64_t file_bytes,
                        const SectionViews& sections);

  // Its steps, between which `tensors` is decoded. They are for `parse_or_damaged`.
  static Contents parse_all_but_index(const SectionViews& sections);
  void check(std::uint64_t file_bytes) const;
};

/// Where a tensor lies in the file, be it a shared one or a rank's own.
struct StoredBytes {
  DType dtype = DType::uint8;
  Shape shape{};
  std::uint64_t offset = 0;
};

/// Reads a checkpoint in one process, and checks all metadata that it returns. It reads no more
/// than it is asked for, and keeps the file open, so a job may replace or delete it meanwhile.
///
/// Every call throws IoError if the file cannot be read, DamagedError if it is not as it was
/// written, and IncompatibleError if it is of a newer format or past a limit.
class FileReader {
 public:
  /// Checks the seal and the file's length.
  explicit FileReader(const std::filesystem::path& path)
      : FileReader(File(path, O_RDONLY | O_NONBLOCK)) {}
  explicit FileReader(File file);

  /// For the tensors, whose checksums are the caller's to compare.
  [[nodiscard]] const File& file() const { return file_; }
  [[nodiscard]] const Seal& seal() const { return seal_; }
  [[nodiscard]] const std::string& seal_as_read() const { return seal_as_read_; }
  [[nodiscard]] std::uint64_t file_bytes() const { return seal_.file_bytes; }

  /// Needs only one small read.
  [[nodiscard]] Summary read_summary() const;
  /// All metadata but the ranks' documents, as bytes. HDF5's own is verified and left out.
  [[nodiscard]] Sections read_sections() const;
  /// The same, parsed. It is read at the first call.
  [[nodiscard]] const Contents& contents() const;
  [[nodiscard]] RankDocument document(std::size_t rank) const;
  [[nodiscard]] StoredBytes bytes_of(std::size_t rank, const RankTensor& tensor) const;

 private:
  /// Throws a DamagedError that names `what`, but not the file.
  [[nodiscard]] std::string read_checked(const Extent& extent, std::string_view what) const;
  /// The same for bytes that are not wanted.
  void verify(const Extent& extent, std::string_view what) const;
  [[nodiscard]] std::string read_document(const Extent& extent, std::string_view what) const;

  File file_;
  std::string seal_as_read_;
  Seal seal_;
  mutable std::optional<Contents> contents_;
};

}  // namespace relight::detail
