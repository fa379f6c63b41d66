#pragma once

#include <span>
#include <string>
#include <vector>

#include "format/tables.hpp"
#include "transfer/region.hpp"

// A file's regions are numbered: first the index's tensors, then two for each rank.
namespace relight::detail {

enum class RowPart : std::uint8_t { document, tensors };

inline std::size_t region_number(std::size_t tensor_count, std::size_t rank, RowPart part) {
  return tensor_count + (2 * rank) + static_cast<std::size_t>(part);
}

Region tensor_region(std::size_t number, const IndexRow& row);
/// `extent` counts from `dataset_offset`, where the part's dataset lies in the file.
Region row_region(std::size_t number, RowPart part, std::uint64_t dataset_offset,
                  const Extent& extent);

/// All of them, for a rank that has the file's tables.
struct FileRegions {
  const Index& tensors;
  std::span<const RankRow> rows;
  std::uint64_t rank_documents_offset = 0;
  std::uint64_t rank_tensors_offset = 0;

  [[nodiscard]] std::size_t size() const { return tensors.size() + (2 * rows.size()); }
  [[nodiscard]] std::size_t number_of(std::size_t rank, RowPart part) const {
    return region_number(tensors.size(), rank, part);
  }
  Region operator[](std::size_t number) const;
  /// For messages.
  [[nodiscard]] std::vector<std::string> labels(std::span<const std::size_t> numbers) const;
};

/// A tensor, which must not be empty, at `offset` bytes into a part of a rank's row.
inline Shard shard_in_row(std::uint64_t offset, TensorView memory) {
  return {{static_cast<std::int64_t>(offset)}, std::move(memory)};
}
TensorView view_of_text(std::string& text);

}  // namespace relight::detail
