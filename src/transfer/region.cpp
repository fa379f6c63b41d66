#include "transfer/region.hpp"

#include "format/tables.hpp"

namespace relight::detail {

std::string Region::dataset() const {
  return shape != nullptr ? dataset::of_tensor(name) : std::string(name);
}

Box Piece::box(const Region& of) const {
  if (of.shape != nullptr) return {shard->offset, memory().shape};
  return {shard->offset, {static_cast<std::int64_t>(byte_count(memory().dtype, memory().shape))}};
}

Strided Piece::in_file(const Region& of) const {
  if (of.shape != nullptr)
    return Strided::in_file(of.file_range.begin, of.dtype, *of.shape, shard->offset,
                            memory().shape);
  const std::uint64_t begin = of.file_range.begin + static_cast<std::uint64_t>(shard->offset[0]);
  return Strided::of_range({begin, begin + byte_count(memory().dtype, memory().shape)});
}

}  // namespace relight::detail
