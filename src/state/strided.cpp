#include "state/strided.hpp"

#include <cstring>
#include <ranges>

namespace relight::detail {
namespace {

/// In runs, along both of its sides.
constexpr std::uint64_t tile_side = 64;
constexpr std::uint64_t longest_tiled_run_bytes = 16;

/// Holds a tile as it lies in memory. Copying straight would touch lines that compete for the same
/// sets of the cache whenever a stride is a power of two.
using TileBytes = std::array<char, tile_side * tile_side * longest_tiled_run_bytes>;

/// Calls `work` with the size as a constant, so that an element moves in one instruction.
template <class Work>
void with_constant(std::uint64_t size, Work work) {
  switch (size) {
    case 1:
      return work(std::integral_constant<std::size_t, 1>());
    case 2:
      return work(std::integral_constant<std::size_t, 2>());
    case 4:
      return work(std::integral_constant<std::size_t, 4>());
    case 8:
      return work(std::integral_constant<std::size_t, 8>());
    default:
      return work(size);
  }
}

void copy_run(char* to, const char* from, std::uint64_t size) {
  with_constant(size, [&](auto bytes) { std::memcpy(to, from, bytes); });
}

void copy_runs(char* to, std::uint64_t to_step, const char* from, std::uint64_t from_step,
               std::uint64_t count, std::uint64_t size) {
  with_constant(size, [=](auto bytes) {
#pragma GCC unroll 8
    for (std::uint64_t i = 0; i < count; ++i)
      std::memcpy(to + (i * to_step), from + (i * from_step), bytes);
  });
}

}  // namespace

Strided::Strided(std::int64_t start, DType dtype, const Shape& extent,
                 std::span<const std::int64_t> strides)
    : start_(start), run_bytes_(element_bytes(dtype)) {
  const auto element = static_cast<std::int64_t>(run_bytes_);
  for (std::size_t d = extent.size(); d-- > 0;) {
    const Step step{static_cast<std::uint64_t>(extent[d]), strides[d] * element};
    if (step.count == 1) continue;
    if (steps_.empty() && std::cmp_equal(step.stride_bytes, run_bytes_)) {
      run_bytes_ *= step.count;
    } else {
      steps_.push_back(step);
    }
  }
}

Strided Strided::in_memory(const TensorView& tensor) {
  if (tensor.strides.empty())
    return {0, tensor.dtype, tensor.shape, row_major_strides(tensor.shape)};
  return {0, tensor.dtype, tensor.shape, tensor.strides};
}

Strided Strided::in_file(std::uint64_t file_offset, DType dtype, const Shape& shape,
                         const Shape& offset, const Shape& extent) {
  // Not in a Shape: this runs several times for each of many small tensors.
  std::array<std::int64_t, most_dimensions> strides;
  std::int64_t first = 0;
  std::int64_t stride = 1;
  for (std::size_t d = shape.size(); d-- > 0; stride *= shape[d]) {
    strides[d] = stride;
    first += offset[d] * stride;
  }
  const std::uint64_t start =
      file_offset + (static_cast<std::uint64_t>(first) * element_bytes(dtype));
  return {static_cast<std::int64_t>(start), dtype, extent, strides};
}

Strided Strided::of_range(Range range) {
  Strided one_run;
  one_run.start_ = static_cast<std::int64_t>(range.begin);
  one_run.run_bytes_ = range.size();
  return one_run;
}

void Strided::pack(Packer& out) const {
  out.put(start_).put(run_bytes_).put(static_cast<std::uint8_t>(steps_.size()));
  for (const Step& step : steps_) out.put(step.count).put(step.stride_bytes);
}

Strided Strided::unpack(Unpacker& in) {
  Strided result;
  result.start_ = in.get<std::int64_t>();
  result.run_bytes_ = in.get<std::uint64_t>();
  result.steps_.resize(in.get<std::uint8_t>());
  for (Step& step : result.steps_) step = {in.get<std::uint64_t>(), in.get<std::int64_t>()};
  return result;
}

std::uint64_t Strided::run_count() const {
  std::uint64_t count = 1;
  for (const Step& step : steps_) count *= step.count;
  return count;
}

std::int64_t Strided::offset_at(std::uint64_t position) const {
  std::int64_t offset = start_ + static_cast<std::int64_t>(position % run_bytes_);
  std::uint64_t run = position / run_bytes_;
  for (const Step& step : steps_) {
    offset += static_cast<std::int64_t>(run % step.count) * step.stride_bytes;
    run /= step.count;
  }
  return offset;
}

std::uint64_t Strided::position_at(std::uint64_t offset) const {
  if (std::cmp_less_equal(offset, start_)) return 0;
  std::uint64_t ahead = offset - static_cast<std::uint64_t>(start_);
  std::uint64_t runs = 0;
  for (const Step& step : std::views::reverse(steps_)) {
    const auto stride = static_cast<std::uint64_t>(step.stride_bytes);
    const std::uint64_t index = std::min(ahead / stride, step.count - 1);
    runs = (runs * step.count) + index;
    ahead -= index * stride;
  }
  return (runs * run_bytes_) + std::min(ahead, run_bytes_);
}

template <class Visit>
bool Strided::for_each_tile(Range positions, Visit visit) const {
  // A slab is all that lies inside the dimension along which memory is contiguous.
  const auto outer =
      std::ranges::find(steps_, static_cast<std::int64_t>(run_bytes_), &Step::stride_bytes);
  if (outer == steps_.end() || run_bytes_ > longest_tiled_run_bytes) return false;
  std::uint64_t slab = 1;
  for (auto step = steps_.begin(); step != outer; ++step) slab *= step->count;
  if (positions.size() < 2 * slab * run_bytes_ || positions.begin % run_bytes_ != 0 ||
      positions.end % run_bytes_ != 0)
    return false;

  std::array<std::int64_t, tile_side> offsets;
  for (Range runs{0, positions.begin / run_bytes_}; runs.end < positions.end / run_bytes_;) {
    const std::uint64_t first = runs.end / slab;
    const std::uint64_t slabs = std::min(tile_side, outer->count - (first % outer->count));
    runs = {runs.end, std::min(positions.end / run_bytes_, (first + slabs) * slab)};
    // The first and the last slab may be partial, and no tile crosses their ends.
    const std::array cuts = {runs.begin % slab, runs.end % slab};
    for (Range columns; columns.end < slab;) {
      columns = {columns.end, std::min(slab, columns.end + tile_side)};
      for (const std::uint64_t cut : cuts) {
        if (cut > columns.begin) columns.end = std::min(columns.end, cut);
      }
      const Range rows{first + (columns.begin < cuts[0] ? 1 : 0),
                       (runs.end / slab) + (columns.begin < cuts[1] ? 1 : 0)};
      if (rows.begin >= rows.end) continue;
      const std::uint64_t position = ((rows.begin * slab) + columns.begin) * run_bytes_;
      std::size_t count = 0;
      for_each_run({position, position + (columns.size() * run_bytes_)},
                   [&](std::int64_t offset, std::uint64_t /*size*/) { offsets[count++] = offset; });
      visit(Tile{{offsets.data(), count}, position, rows.size(), slab * run_bytes_});
    }
  }
  return true;
}

void Strided::gather(Range positions, const char* memory, char* packed,
                     std::uint64_t memory_offset) const {
  const auto at = [&](std::int64_t offset) {
    return memory + (offset - static_cast<std::int64_t>(memory_offset));
  };
  const auto gather_tile = [&](const Tile& tile) {
    TileBytes bytes;
    const std::uint64_t line = tile.slabs * run_bytes_;
    for (std::size_t i = 0; i < tile.offsets.size(); ++i)
      std::memcpy(&bytes[i * line], at(tile.offsets[i]), line);
    for (std::uint64_t slab = 0; slab < tile.slabs; ++slab) {
      copy_runs(packed + (tile.position - positions.begin) + (slab * tile.slab_bytes), run_bytes_,
                &bytes[slab * run_bytes_], line, tile.offsets.size(), run_bytes_);
    }
  };
  if (for_each_tile(positions, gather_tile)) return;
  for_each_run(positions, [&](std::int64_t offset, std::uint64_t size) {
    copy_run(packed, at(offset), size);
    packed += size;
  });
}

void Strided::scatter(Range positions, const char* packed, char* memory,
                      std::uint64_t memory_offset) const {
  const auto at = [&](std::int64_t offset) {
    return memory + (offset - static_cast<std::int64_t>(memory_offset));
  };
  const auto scatter_tile = [&](const Tile& tile) {
    TileBytes bytes;
    const std::uint64_t line = tile.slabs * run_bytes_;
    for (const std::int64_t offset : tile.offsets) __builtin_prefetch(at(offset), 1);
    for (std::uint64_t slab = 0; slab < tile.slabs; ++slab) {
      copy_runs(&bytes[slab * run_bytes_], line,
                packed + (tile.position - positions.begin) + (slab * tile.slab_bytes), run_bytes_,
                tile.offsets.size(), run_bytes_);
    }
    for (std::size_t i = 0; i < tile.offsets.size(); ++i)
      std::memcpy(at(tile.offsets[i]), &bytes[i * line], line);
  };
  if (for_each_tile(positions, scatter_tile)) return;
  for_each_run(positions, [&](std::int64_t offset, std::uint64_t size) {
    copy_run(at(offset), packed, size);
    packed += size;
  });
}

}  // namespace relight::detail
