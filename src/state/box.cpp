#include "state/box.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "relight/error.hpp"

namespace relight::detail {
namespace {

bool overlap(const Box& a, const Box& b) {
  for (std::size_t d = 0; d < a.offset.size(); ++d) {
    if (a.offset[d] + a.extent[d] <= b.offset[d] || b.offset[d] + b.extent[d] <= a.offset[d]) {
      return false;
    }
  }
  return true;
}

std::size_t most_divided_dimension(const std::vector<Box>& boxes) {
  std::size_t best = 0;
  std::size_t most_starts = 0;
  for (std::size_t d = 0; d < boxes.front().offset.size(); ++d) {
    std::set<std::int64_t> starts;
    for (const Box& box : boxes) starts.insert(box.offset[d]);
    if (starts.size() > most_starts) {
      most_starts = starts.size();
      best = d;
    }
  }
  return best;
}

/// Sweeps along one dimension, so that regular shardings do not cost a test for every pair.
std::optional<std::string> find_overlap(std::vector<Box>& boxes) {
  if (boxes.size() < 2) return std::nullopt;
  if (boxes.front().offset.empty()) return "two shards hold the one element";
  const std::size_t d = most_divided_dimension(boxes);
  std::ranges::stable_sort(boxes, {}, [d](const Box& box) { return box.offset[d]; });
  for (auto a = boxes.begin(); a != boxes.end(); ++a) {
    for (auto b = a + 1; b != boxes.end() && b->offset[d] < a->offset[d] + a->extent[d]; ++b) {
      if (overlap(*a, *b))
        return cat("the shards ", describe(*a), " and ", describe(*b), " overlap");
    }
  }
  return std::nullopt;
}

}  // namespace

void check_shape(const Shape& shape) {
  if (shape.size() > most_dimensions) {
    throw UsageError(cat("a tensor has at most ", most_dimensions, " dimensions"));
  }
  // Leaves room to multiply by an element's size and to add offsets.
  std::int64_t room = std::int64_t{1} << 56;
  for (const std::int64_t extent : shape) {
    if (extent < 0) throw UsageError(cat("the shape ", describe(shape), " has a negative extent"));
    if (extent > room) throw UsageError(cat("the shape ", describe(shape), " is too large"));
    room /= std::max<std::int64_t>(extent, 1);
  }
}

std::uint64_t element_count(const Shape& shape) {
  std::uint64_t count = 1;
  for (const std::int64_t extent : shape) count *= static_cast<std::uint64_t>(extent);
  return count;
}

std::uint64_t byte_count(DType dtype, const Shape& shape) {
  return element_count(shape) * element_bytes(dtype);
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t d = shape.size(); d > 1; --d) strides[d - 2] = strides[d - 1] * shape[d - 1];
  return strides;
}

bool lies_within(const Shape& offset, const Shape& extent, const Shape& shape) {
  if (offset.size() != shape.size() || extent.size() != shape.size()) return false;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (offset[d] < 0 || offset[d] > shape[d] - extent[d]) return false;
  }
  return true;
}

std::optional<std::string> tiling_flaw(const Shape& shape, std::vector<Box> boxes) {
  if (auto flaw = find_overlap(boxes)) return flaw;
  std::uint64_t covered = 0;
  for (const Box& box : boxes) covered += element_count(box.extent);
  if (covered == element_count(shape)) return std::nullopt;
  return cat("the shards leave a gap: they hold ", covered, " of the ", element_count(shape),
             " elements of ", describe(shape));
}

std::vector<Box> boxes_of_range(const Shape& shape, std::uint64_t first, std::uint64_t count) {
  if (shape.empty()) return std::vector<Box>(count);
  const Shape strides = row_major_strides(shape);
  std::vector<Box> boxes;
  auto at = static_cast<std::int64_t>(first);
  for (const auto end = static_cast<std::int64_t>(first + count); at < end;) {
    // The outermost dimension of which at least one whole slice starts here.
    std::size_t split = 0;
    while (at % strides[split] != 0 || end - at < strides[split]) ++split;
    Box box = Box::whole(shape);
    for (std::size_t d = 0; d <= split; ++d) {
      box.offset[d] = at / strides[d] % shape[d];
      box.extent[d] = 1;
    }
    box.extent[split] = std::min((end - at) / strides[split], shape[split] - box.offset[split]);
    at += box.extent[split] * strides[split];
    boxes.push_back(std::move(box));
  }
  return boxes;
}

std::string describe(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) text += cat(text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

std::string describe(DType dtype, const Shape& shape) {
  return cat(name_of(dtype), describe(shape));
}

std::string describe(const Box& box) {
  std::string text;
  for (std::size_t d = 0; d < box.offset.size(); ++d) {
    text += cat(d > 0 ? ", " : "", box.offset[d], ':', box.offset[d] + box.extent[d]);
  }
  return "[" + text + "]";
}

}  // namespace relight::detail
