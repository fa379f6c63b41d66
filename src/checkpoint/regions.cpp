#include "checkpoint/regions.hpp"

#include "base/text.hpp"

namespace relight::detail {

Region tensor_region(std::size_t number, const IndexRow& row) {
  return {.number = static_cast<std::uint32_t>(number),
          .dtype = row.dtype,
          .name = row.name,
          .shape = &row.shape,
          .file_range = {row.offset, row.offset + byte_count(row.dtype, row.shape)},
          .crc = row.crc};
}

Region row_region(std::size_t number, RowPart part, std::uint64_t dataset_offset,
                  const Extent& extent) {
  const std::uint64_t begin = dataset_offset + extent.offset;
  return {.number = static_cast<std::uint32_t>(number),
          .name = part == RowPart::document ? dataset::rank_documents : dataset::rank_tensors,
          .file_range = {begin, begin + extent.size},
          .dataset_offset = static_cast<std::int64_t>(extent.offset),
          .crc = extent.crc};
}

Region FileRegions::operator[](std::size_t number) const {
  if (number < tensors.size()) return tensor_region(number, tensors[number]);
  const std::size_t rank = (number - tensors.size()) / 2;
  return number == number_of(rank, RowPart::document)
             ? row_region(number, RowPart::document, rank_documents_offset, rows[rank].document)
             : row_region(number, RowPart::tensors, rank_tensors_offset, rows[rank].tensors);
}

std::vector<std::string> FileRegions::labels(std::span<const std::size_t> numbers) const {
  std::vector<std::string> result;
  for (const std::size_t number : numbers) {
    const std::string path = (*this)[number].dataset();
    result.push_back(number < tensors.size()
                         ? path
                         : cat("rank ", (number - tensors.size()) / 2, "'s part of ", path));
  }
  return result;
}

TensorView view_of_text(std::string& text) {
  return {text.data(), DType::uint8, {static_cast<std::int64_t>(text.size())}};
}

}  // namespace relight::detail
