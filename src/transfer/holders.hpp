#pragma once

#include <span>
#include <vector>

#include "transfer/region.hpp"

namespace relight::detail {

/// One rank's hold on a box.
struct Holding {
  /// Numbers the distinct boxes of the tensor.
  std::uint32_t box = 0;
  /// Among those who hold the same box, in order of rank.
  std::uint32_t holder = 0;
  std::uint32_t holders = 1;

  /// One hold on each tensor is.
  [[nodiscard]] bool is_first() const { return box == 0 && holder == 0; }

  void pack(Packer& out) const { out.put(box).put(holder).put(holders); }
  static Holding unpack(Unpacker& in) {
    return {in.get<std::uint32_t>(), in.get<std::uint32_t>(), in.get<std::uint32_t>()};
  }
};

/// How finely the holders' boxes cut up a region's bytes.
enum class Grain : std::uint8_t {
  /// Holders that each move their own bytes make large system calls.
  coarse,
  /// Small boxes, each in one run.
  small,
  /// Many short runs to a box.
  strided,
};

/// Who holds which box of one tensor.
struct Holders {
  std::vector<Box> distinct;
  /// One for each box that was given.
  std::vector<Holding> holdings;

  explicit Holders(std::span<const Box> boxes);

  [[nodiscard]] Grain grain(DType dtype, const Shape& shape) const;
};

/// Of `bytes` that lie in so many runs, and in so many boxes.
Grain grain_of(std::uint64_t bytes, std::uint64_t runs, std::uint64_t boxes);

void pack_box(Packer& out, const Shape& offset, const Shape& extent);
Box unpack_box(Unpacker& in);

}  // namespace relight::detail
