#include "state/strided.hpp"

#include <cstring>
#include <ranges>

namespace relight::detail {
namespace {

/// Transposed views have runs of one element, for which a call to memcpy would be most of the cost.
void copy_run(char* to, const char* from, std::uint64_t size) {
  switch (size) {
    case 2:
      std::memcpy(to, from, 2);
      break;
    case 4:
      std::memcpy(to, from, 4);
      break;
    case 8:
      std::memcpy(to, from, 8);
      break;
    default:
      std::memcpy(to, from, size);
  }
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
                         const Box& box) {
  // Not in a Shape: this runs several times for each of many small tensors.
  std::array<std::int64_t, most_dimensions> strides;
  std::int64_t first = 0;
  std::int64_t stride = 1;
  for (std::size_t d = shape.size(); d-- > 0; stride *= shape[d]) {
    strides[d] = stride;
    first += box.offset[d] * stride;
  }
  const std::uint64_t start =
      file_offset + (static_cast<std::uint64_t>(first) * element_bytes(dtype));
  return {static_cast<std::int64_t>(start), dtype, box.extent, strides};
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

void Strided::gather(Range positions, const char* memory, char* packed,
                     std::uint64_t memory_offset) const {
  for_each_run(positions, [&](std::int64_t offset, std::uint64_t size) {
    copy_run(packed, memory + (offset - static_cast<std::int64_t>(memory_offset)), size);
    packed += size;
  });
}

void Strided::scatter(Range positions, const char* packed, char* memory,
                      std::uint64_t memory_offset) const {
  for_each_run(positions, [&](std::int64_t offset, std::uint64_t size) {
    copy_run(memory + (offset - static_cast<std::int64_t>(memory_offset)), packed, size);
    packed += size;
  });
}

}  // namespace relight::detail
