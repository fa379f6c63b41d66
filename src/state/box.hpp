#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "relight/tensor.hpp"

// Geometry of shapes and boxes, in elements.
namespace relight::detail {

/// HDF5's limit.
inline constexpr std::size_t most_dimensions = 32;

struct Box {
  Shape offset{};
  Shape extent{};

  static Box whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }
  auto operator<=>(const Box&) const = default;
};

/// Throws UsageError for a negative extent, too many dimensions or an absurd size.
void check_shape(const Shape& shape);
std::uint64_t element_count(const Shape& shape);
std::uint64_t byte_count(DType dtype, const Shape& shape);
Shape row_major_strides(const Shape& shape);

bool lies_within(const Shape& offset, const Shape& extent, const Shape& shape);
inline bool lies_within(const Box& box, const Shape& shape) {
  return lies_within(box.offset, box.extent, shape);
}

/// Says what is wrong unless the boxes, which lie within `shape`, cover it exactly once.
std::optional<std::string> tiling_flaw(const Shape& shape, std::vector<Box> boxes);

/// The boxes, in order, that make up `count` elements of a flattened tensor from `first` on.
std::vector<Box> boxes_of_range(const Shape& shape, std::uint64_t first, std::uint64_t count);

/// "[2, 3]"
std::string describe(const Shape& shape);
/// "float32[2, 3]"
std::string describe(DType dtype, const Shape& shape);
/// "[0:2, 4:8]"
std::string describe(const Box& box);

}  // namespace relight::detail
