#include "checkpoint/sources.hpp"

#include "base/texts.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {

bool Source::place(std::uint64_t& end, std::uint64_t budget) {
  constexpr std::uint64_t cache_line_bytes = 64;
  const std::uint64_t aligned = end + (-end % cache_line_bytes);
  if (aligned + bytes() > budget) return false;
  offset = aligned;
  end = aligned + bytes();
  return true;
}

TensorView Source::move_to(const TensorView& area) const {
  TensorView former = std::move(*views.front());
  const TensorView copy = part_of(area, offset.value_or(0), former.dtype, former.shape);
  for (TensorView* view : views) *view = copy;
  return former;
}

std::vector<Source> list_sources(Snapshot& snapshot, const ShardFilter& is_wanted) {
  std::vector<Source> sources;
  TextSet keys;
  for (std::size_t i = 0; i < snapshot.tensors.size(); ++i) {
    DeclaredTensor& tensor = snapshot.tensors[i];
    for (std::size_t k = 0; k < tensor.shards.size(); ++k) {
      if (!is_wanted(i, k)) continue;
      TensorView& memory = tensor.shards[k].tensor;
      const auto [number, is_new] = keys.insert(storage_key(memory));
      if (is_new) sources.push_back({&tensor.name});
      Source& source = sources[number];
      source.views.push_back(&memory);
      source.steady = source.steady && tensor.steady;
    }
  }
  return sources;
}

}  // namespace relight::detail
