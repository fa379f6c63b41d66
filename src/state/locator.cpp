#include "state/locator.hpp"

#include <algorithm>
#include <numeric>

#include "state/declared.hpp"
#include "state/strided.hpp"

namespace relight::detail {
namespace {

std::uintptr_t address_of(const TensorView& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data);
}

/// Where `part` starts in `whole`, if it is a box of it that begins `distance` elements in.
std::optional<Shape> box_offset(const TensorView& whole, const TensorView& part,
                                std::int64_t distance) {
  if (part.shape.size() != whole.shape.size()) return std::nullopt;
  std::vector<std::size_t> widest_first(whole.shape.size());
  std::iota(widest_first.begin(), widest_first.end(), 0);
  std::ranges::stable_sort(widest_first, std::greater(),
                           [&](std::size_t d) { return whole.strides[d]; });
  Shape offset(whole.shape.size(), 0);
  for (const std::size_t d : widest_first) {
    if (part.shape[d] > 1 && part.strides[d] != whole.strides[d]) return std::nullopt;
    if (whole.shape[d] == 1 || whole.strides[d] <= 0) continue;
    offset[d] = distance / whole.strides[d];
    distance %= whole.strides[d];
  }
  if (distance != 0 || !lies_within({offset, part.shape}, whole.shape)) return std::nullopt;
  return offset;
}

std::optional<Placement> placement_within(const TensorView& whole, Placement placement,
                                          const TensorView& part) {
  const std::uintptr_t distance_bytes = address_of(part) - address_of(whole);
  if (part.dtype != whole.dtype || distance_bytes % element_bytes(part.dtype) != 0) {
    return std::nullopt;
  }
  const auto distance = static_cast<std::int64_t>(distance_bytes / element_bytes(part.dtype));
  const bool replicated = placement.kind == Placement::Kind::replicated;

  if (const auto offset = box_offset(whole, part, distance)) {
    if (replicated && part.shape != whole.shape) return Placement::sharded(whole.shape, *offset);
    for (std::size_t d = 0; d < placement.offset.size(); ++d) placement.offset[d] += (*offset)[d];
    return placement;
  }
  const Shape flattened = {static_cast<std::int64_t>(element_count(whole.shape))};
  const bool is_flat_slice = lies_within({{distance}, part.shape}, flattened) &&
                             Strided::in_memory(whole).contiguous() &&
                             Strided::in_memory(part).contiguous();
  if (is_flat_slice && replicated) return Placement::flat(whole.shape, distance);
  if (is_flat_slice && placement.kind == Placement::Kind::per_rank) return placement;
  return std::nullopt;
}

}  // namespace

bool Locator::Downwards::operator()(const Known& a, const Known& b) const {
  if (a.tensor.data == b.tensor.data) return a.label < b.label;
  return address_of(a.tensor) > address_of(b.tensor);
}

void Locator::add(std::string_view name, const std::optional<std::string>& key,
                  const TensorView& tensor, const Placement& placement) {
  if (element_count(tensor.shape) == 0) return;
  notes_.put_brief(name).put(key.has_value());
  if (key) notes_.put_brief(*key);
  notes_.put(address_of(tensor))
      .put(tensor.dtype)
      .put_brief(tensor.shape)
      .put_brief(tensor.strides);
  notes_.put(placement.kind).put_brief(placement.global_shape).put_brief(placement.offset);
  owners_.push_back(tensor.owner);
}

void Locator::read_notes() {
  Unpacker in(notes_.bytes());
  const auto shape = [&] { return in.get_brief_shape(); };
  for (std::shared_ptr<void>& owner : owners_) {
    std::string label(in.get_brief_text());
    if (in.get<bool>()) label.append(".").append(in.get_brief_text());
    known_.insert({std::move(label),
                   checked({std::bit_cast<void*>(in.get<std::uintptr_t>()), in.get<DType>(),
                            shape(), shape(), std::move(owner)}),
                   {in.get<Placement::Kind>(), shape(), shape()}});
  }
  notes_.clear();
  owners_.clear();
}

std::optional<Locator::Found> Locator::find(const TensorView& view) {
  read_notes();
  // The first is nearly always the one.
  auto candidate = known_.lower_bound({.tensor = {view.data}});
  for (auto alias = candidate;
       view.owner && alias != known_.end() && alias->tensor.data == view.data; ++alias) {
    if (alias->tensor.owner != view.owner) continue;
    if (auto placement = placement_within(alias->tensor, alias->placement, view)) {
      return Found{alias->label, *std::move(placement)};
    }
  }
  for (; candidate != known_.end(); ++candidate) {
    if (auto placement = placement_within(candidate->tensor, candidate->placement, view)) {
      return Found{candidate->label, *std::move(placement)};
    }
  }
  return std::nullopt;
}

}  // namespace relight::detail
