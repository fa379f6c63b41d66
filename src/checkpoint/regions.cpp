#include "checkpoint/regions.hpp"

#include "base/text.hpp"

namespace relight::detail {

FileRegions::FileRegions(std::span<const IndexRow> tensors, std::span<const RankRow> rows,
                         std::uint64_t rank_documents_offset, std::uint64_t rank_tensors_offset)
    : tensor_count(tensors.size()) {
  all.reserve(tensors.size() + (2 * rows.size()));
  for (const IndexRow& row : tensors) {
    all.push_back({dataset::of_tensor(row.name), row.dtype, row.shape, row.offset, 0, row.crc});
  }
  const auto add_part = [&](const char* path, std::uint64_t base, const Extent& part) {
    all.push_back({path,
                   DType::uint8,
                   {static_cast<std::int64_t>(part.size)},
                   base + part.offset,
                   static_cast<std::int64_t>(part.offset),
                   part.crc});
  };
  for (const RankRow& row : rows) {
    add_part(dataset::rank_documents, rank_documents_offset, row.document);
    add_part(dataset::rank_tensors, rank_tensors_offset, row.tensors);
  }
}

std::vector<std::string> FileRegions::labels(std::span<const std::size_t> regions) const {
  std::vector<std::string> result;
  for (const std::size_t region : regions) {
    const std::string& path = all[region].dataset;
    result.push_back(region < tensor_count
                         ? path
                         : cat("rank ", (region - tensor_count) / 2, "'s part of ", path));
  }
  return result;
}

Piece piece_in_row(std::size_t region, std::uint64_t offset, const TensorView& memory) {
  const auto size = static_cast<std::int64_t>(byte_count(memory.dtype, memory.shape));
  return {region, {{static_cast<std::int64_t>(offset)}, {size}}, memory};
}

TensorView view_of_text(std::string& text) {
  return {text.data(), DType::uint8, {static_cast<std::int64_t>(text.size())}};
}

}  // namespace relight::detail
