#include "transfer/plan.hpp"

#include <algorithm>

namespace relight::detail {
namespace {

std::uint64_t round_up(std::uint64_t number, std::uint64_t unit) {
  return (number + unit - 1) / unit * unit;
}

/// A whole number of the largest slabs that fit, so that nearly every chunk is one box.
std::uint64_t chunk_elements(DType dtype, const Shape& extent, std::uint32_t sharers) {
  constexpr std::uint64_t least_bytes = 1 << 20;
  constexpr std::uint64_t most_bytes = 32 << 20;
  const std::uint64_t share = (byte_count(dtype, extent) + sharers - 1) / sharers;
  const std::uint64_t bytes = std::clamp(share, least_bytes, most_bytes);
  const std::uint64_t elements = round_up(bytes, largest_element_bytes) / element_bytes(dtype);
  for (const std::int64_t stride : row_major_strides(extent)) {
    const auto slab = static_cast<std::uint64_t>(stride);
    if (slab <= elements) return elements / slab * slab;
  }
  return elements;
}

}  // namespace

Range part_in_window(Range region, std::uint64_t window) {
  const auto cut = [&](std::uint64_t offset) {
    if (offset <= region.begin) return region.begin;
    return std::min(region.end,
                    region.begin + round_up(offset - region.begin, largest_element_bytes));
  };
  return {cut(window * window_bytes), cut((window + 1) * window_bytes)};
}

void for_each_window(const Piece& piece, const Region& region, const WindowVisitor& visit) {
  const Strided layout = piece.in_file(region);
  const Range range = region.file_range;
  for (std::uint64_t position = 0; position < layout.size();) {
    const auto offset = static_cast<std::uint64_t>(layout.offset_at(position));
    std::uint64_t window = offset / window_bytes;
    if (offset < part_in_window(range, window).begin) --window;
    const std::uint64_t end = layout.position_at(part_in_window(range, window).end);
    visit(window, Range{position, end});
    position = end;
  }
}

std::vector<Slice> plan_own_slices(std::span<const Region> regions, std::span<const Piece> pieces) {
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (regions[pieces[i].region].route == Route::in_place) order.push_back(i);
  }
  std::ranges::stable_sort(
      order, {}, [&](std::size_t i) { return regions[pieces[i].region].file_range.begin; });

  std::vector<Slice> slices;
  for (const std::size_t i : order) {
    const Piece& piece = pieces[i];
    for_each_window(piece, regions[piece.region], [&](std::uint64_t window, Range positions) {
      if (window % piece.sharers == piece.share) slices.push_back({i, positions});
    });
  }
  return slices;
}

std::vector<Chunk> plan_chunks(std::size_t index, const Piece& piece, const Region& region) {
  const Box whole = piece.box(region);
  const std::uint64_t step = chunk_elements(region.dtype, whole.extent, piece.sharers);
  const std::uint64_t total = element_count(whole.extent);
  std::vector<Chunk> chunks;
  for (std::uint64_t first = piece.share * step; first < total; first += piece.sharers * step) {
    std::uint64_t position = first * element_bytes(region.dtype);
    for (Box& box : boxes_of_range(whole.extent, first, std::min(step, total - first))) {
      for (std::size_t d = 0; d < box.offset.size(); ++d) {
        box.offset[d] += whole.offset[d] + (d == 0 ? region.dataset_offset : 0);
      }
      const Range positions{position, position + byte_count(region.dtype, box.extent)};
      chunks.push_back({{index, positions}, std::move(box)});
      position = positions.end;
    }
  }
  return chunks;
}

}  // namespace relight::detail
