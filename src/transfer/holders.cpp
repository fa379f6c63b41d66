#include "transfer/holders.hpp"

#include <map>

namespace relight::detail {

Holders::Holders(std::span<const Box> boxes) {
  const auto by_box = [](const Box* a, const Box* b) { return *a < *b; };
  std::map<const Box*, std::uint32_t, decltype(by_box)> numbers;
  std::vector<std::uint32_t> holders;
  holders.reserve(boxes.size());
  holdings.reserve(boxes.size());
  distinct.reserve(boxes.size());
  for (const Box& box : boxes) {
    const auto [known, is_new] =
        numbers.try_emplace(&box, static_cast<std::uint32_t>(numbers.size()));
    if (is_new) {
      distinct.push_back(box);
      holders.push_back(0);
    }
    holdings.push_back({known->second, holders[known->second]++});
  }
  for (Holding& holding : holdings) holding.holders = holders[holding.box];
}

Grain Holders::grain(DType dtype, const Shape& shape) const {
  std::uint64_t runs = 0;
  for (const Box& box : distinct)
    runs += Strided::in_file(0, dtype, shape, box.offset, box.extent).run_count();
  return grain_of(byte_count(dtype, shape), runs, distinct.size());
}

Grain grain_of(std::uint64_t bytes, std::uint64_t runs, std::uint64_t boxes) {
  constexpr std::uint64_t least_mean_bytes = 256 << 10;
  if (bytes / least_mean_bytes >= runs) return Grain::coarse;
  return runs == boxes ? Grain::small : Grain::strided;
}

void pack_box(Packer& out, const Shape& offset, const Shape& extent) {
  out.put_brief(offset).put_brief(extent);
}

Box unpack_box(Unpacker& in) { return {in.get_brief_shape(), in.get_brief_shape()}; }

}  // namespace relight::detail
