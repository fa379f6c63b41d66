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

/// Gets the number and the piece's positions of each window that has bytes of the piece.
using WindowVisitor = std::function<void(std::uint64_t, Range)>;
void for_each_window(const Piece& piece, const Region& region, const WindowVisitor& visit);

/// What this rank moves in place, in file order. Each slice lies within one window.
std::vector<Slice> plan_own_slices(std::span<const Region> regions, std::span<const Piece> pieces);

/// One window's part of the aggregated regions.
struct Window {
  struct Part {
    std::size_t region = 0;
    Range file_range{};
  };

  /// In file order.
  std::vector<Part> parts{};
  /// What this rank sends there, or wants from there.
  std::vector<Slice> slices{};
  std::uint64_t slice_bytes = 0;

  [[nodiscard]] Range file_range() const {
    return {parts.front().file_range.begin, parts.back().file_range.end};
  }
  /// The parts, joined where they touch.
  [[nodiscard]] std::vector<Range> extents() const;
};

/// The windows that hold aggregated bytes, in file order. Every rank gets the same windows, with
/// its own slices.
std::vector<Window> plan_windows(std::span<const Region> regions, std::span<const Piece> pieces);

/// This rank's largest load in any round, if each round moves so many consecutive windows.
std::uint64_t peak_round_bytes(std::span<const Window> windows, std::size_t windows_per_round);

/// A box of a piece for one MPI-IO call, small enough to stage.
struct Chunk {
  Slice slice{};
  /// In the dataset.
  Box box{};
};

/// The chunks of piece number `index` that fall to its rank.
std::vector<Chunk> plan_chunks(std::size_t index, const Piece& piece, const Region& region);

}  // namespace relight::detail
