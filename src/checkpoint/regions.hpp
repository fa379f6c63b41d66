#pragma once

#include <span>
#include <string>
#include <vector>

#include "format/tables.hpp"
#include "transfer/region.hpp"

namespace relight::detail {

/// A file's data as the movers see it: first the index's tensors, then two regions for each rank.
struct FileRegions {
  FileRegions() = default;
  FileRegions(std::span<const IndexRow> tensors, std::span<const RankRow> rows,
              std::uint64_t rank_documents_offset, std::uint64_t rank_tensors_offset);

  [[nodiscard]] std::size_t of_document(std::size_t rank) const {
    return tensor_count + (2 * rank);
  }
  [[nodiscard]] std::size_t of_rank_tensors(std::size_t rank) const {
    return of_document(rank) + 1;
  }
  /// For messages.
  [[nodiscard]] std::vector<std::string> labels(std::span<const std::size_t> regions) const;

  std::size_t tensor_count = 0;
  std::vector<Region> all;
};

/// A tensor, which must not be empty, at `offset` bytes into a part of a rank's row.
Piece piece_in_row(std::size_t region, std::uint64_t offset, const TensorView& memory);
TensorView view_of_text(std::string& text);

}  // namespace relight::detail
