#include "state/tensor_bytes.hpp"

#include "base/crc.hpp"
#include "base/memory.hpp"

namespace relight::detail {
namespace {

template <class Visit>
void read_in_blocks(const TensorView& tensor, Visit visit) {
  const TensorBytes bytes(tensor);
  Buffer staging;
  for_each_block({0, bytes.size()}, tensor.device ? 16 << 20 : 4 << 20,
                 [&](Range block) { visit(block, bytes.read(block, staging)); });
}

}  // namespace

void TensorBytes::copy_out(Range positions, char* packed, DeviceCopier* batch) const {
  if (!tensor_.device) {
    layout_.gather(positions, data(), packed);
    return;
  }
  DeviceCopier alone;
  (batch != nullptr ? *batch : alone).copy_out(tensor_, positions, packed);
  alone.finish();
}

void TensorBytes::copy_in(Range positions, const char* packed, DeviceCopier* batch) const {
  if (char* own = in_place(positions)) {
    stream_copy(own, packed, positions.size());
  } else if (!tensor_.device) {
    layout_.scatter(positions, packed, data());
  } else {
    DeviceCopier alone;
    (batch != nullptr ? *batch : alone).copy_in(tensor_, positions, packed);
    alone.finish();
  }
}

void TensorBytes::stream_out(char* packed) const {
  if (tensor_.device) {
    tensor_.device->download(tensor_, {0, size()}, packed);
  } else if (layout_.contiguous()) {
    stream_copy(packed, data(), size());
  } else {
    copy_out({0, size()}, packed);
  }
}

TensorView allocate_tensor(DType dtype, const Shape& shape) {
  const auto memory = std::make_shared<std::vector<char>>(byte_count(dtype, shape));
  return {memory->data(), dtype, shape, row_major_strides(shape), memory};
}

TensorView part_of(const TensorView& area, std::uint64_t offset, DType dtype, const Shape& shape) {
  return {.data = static_cast<char*>(area.data) + offset,
          .dtype = dtype,
          .shape = shape,
          .strides = row_major_strides(shape),
          .owner = area.owner,
          .device = area.device};
}

void copy_tensor(const TensorView& from, const TensorView& to) {
  const TensorBytes target(to);
  read_in_blocks(from,
                 [&](Range block, std::string_view bytes) { target.copy_in(block, bytes.data()); });
}

std::uint32_t crc_of(const TensorView& tensor) {
  std::uint32_t crc = 0;
  read_in_blocks(tensor, [&](Range /*block*/, std::string_view bytes) { crc = crc32(bytes, crc); });
  return crc;
}

}  // namespace relight::detail
