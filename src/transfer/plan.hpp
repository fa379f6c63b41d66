#pragma once

#include <functional>
#include <span>
#include <vector>

#include "transfer/region.hpp"

// Who moves which bytes. Nothing here communicates or touches a file.
namespace relight::detail {

/// The file is cut into windows of this size, and no write crosses from one to the next.
inline constexpr std::uint64_t window_bytes = 4 << 20;
/// A cut moves forward by less than this, so as not to split an element.
inline constexpr std::uint64_t largest_element_bytes = 16;

/// Some of a piece's bytes.
struct Slice {
  std::size_t piece = 0;
  Range positions{};
};

/// The part of a region that belongs to the window of this number.
Range part_in_window(Range region, std::uint64_t window);

/// Gets the number and the piece's positions of each window that has bytes of the piece.
using WindowVisitor = std::function<void(std::uint64_t, Range)>;
void for_each_window(const Piece& piece, const Region& region, const WindowVisitor& visit);

/// What this rank moves in place, in file order. Each slice lies within one window.
std::vector<Slice> plan_own_slices(std::span<const Region> regions, std::span<const Piece> pieces);

/// A box of a piece for one MPI-IO call, small enough to stage.
struct Chunk {
  Slice slice{};
  /// In the dataset.
  Box box{};
};

/// The chunks of piece number `index` that fall to its rank.
std::vector<Chunk> plan_chunks(std::size_t index, const Piece& piece, const Region& region);

}  // namespace relight::detail
