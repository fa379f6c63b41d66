#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "format/index.hpp"
#include "format/seal.hpp"
#include "relight/tensor.hpp"
#include "relight/value.hpp"
#include "state/limits.hpp"

// The file's datasets, the table of the ranks' rows, and their documents.
namespace relight::detail {

namespace dataset {
inline constexpr const char* index = "/index";
inline constexpr const char* bulk = "/bulk";
inline constexpr const char* step = "/meta/step";
inline constexpr const char* extent_list = "/meta/extents";
inline constexpr const char* summary = "/meta/summary";
inline constexpr const char* values = "/meta/values";
inline constexpr const char* entries = "/meta/entries";
inline constexpr const char* config = "/meta/config";
inline constexpr const char* provenance = "/meta/provenance";
inline constexpr const char* rank_rows = "/ranks/rows";
inline constexpr const char* rank_documents = "/ranks/documents";
inline constexpr const char* rank_tensors = "/ranks/tensors";

inline std::string of_tensor(std::string_view name) { return std::string("/state/").append(name); }
}  // namespace dataset

/// Throws UsageError past the limit.
void check_document_size(std::string_view what, std::uint64_t bytes);

/// A row of /ranks/rows. Offsets count from the start of /ranks/documents and /ranks/tensors.
struct RankRow {
  static constexpr std::size_t row_bytes = 40;
  Extent document{};
  Extent tensors{};
};

std::string encode_rank_rows(std::span<const RankRow> rows);
std::vector<RankRow> decode_rank_rows(std::string_view bytes);

/// A tensor among one rank's bytes in /ranks/tensors.
struct RankTensor {
  DType dtype = DType::float32;
  Shape shape{};
  /// For a rank's own copy of a box of a shared tensor, where that box starts. Else zeros.
  Shape origin{};
  /// From the start of the rank's bytes.
  std::uint64_t offset = 0;
};

/// What one rank has of its own.
struct RankDocument {
  Value::Map values{};
  std::multimap<std::string, RankTensor, std::less<>> tensors{};

  static constexpr std::uint64_t most_bytes = longest_document_bytes + 1 + most_bulk_bytes;

  /// JSON. If that points to large values, a zero byte and their bulk follow.
  [[nodiscard]] std::string encode() const;
  static bool has_bulk(std::string_view encoded) {
    return encoded.find('\0') != std::string_view::npos;
  }
  static RankDocument decode(std::string_view encoded, const RankRow& row);
};

/// /meta/entries: the sorted names of what the ranks' documents hold.
struct EntryLists {
  std::vector<std::string> per_rank{};
  /// Those of `per_rank` that are random generators.
  std::vector<std::string> generators{};
  /// Shared entries of which each holder's copy is stored too.
  std::vector<std::string> differing{};

  [[nodiscard]] Value to_value() const;
  static EntryLists from_value(const Value& value);
};

}  // namespace relight::detail
