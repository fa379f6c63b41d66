#include "state/tensor_bytes.hpp"

#include "base/crc.hpp"

namespace relight::detail {
namespace {

template <class Visit>
void read_in_blocks(const TensorView& tensor, Visit visit) {
  const TensorBytes bytes(tensor);
  Buffer staging;
  for_each_block({0, bytes.size()}, 1 << 20,
                 [&](Range block) { visit(block, bytes.read(block, staging)); });
}

}  // namespace

TensorView allocate_tensor(DType dtype, const Shape& shape) {
  const auto memory = std::make_shared<std::vector<char>>(byte_count(dtype, shape));
  return {memory->data(), dtype, shape, row_major_strides(shape), memory};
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
