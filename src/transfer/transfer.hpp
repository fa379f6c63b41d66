#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "base/crc.hpp"
#include "transfer/window_plan.hpp"

namespace relight::detail {

enum class Direction { write, read };

/// One rank's side of moving the regions' bytes, and what it learns about them on the way.
class Transfer {
 public:
  Transfer(Direction direction, std::span<const Region> regions, std::span<const Piece> pieces);

  [[nodiscard]] bool writing() const { return direction_ == Direction::write; }
  [[nodiscard]] std::span<const Region> regions() const { return regions_; }
  [[nodiscard]] std::span<const Piece> pieces() const { return pieces_; }
  [[nodiscard]] const Region& region_of(const Piece& piece) const { return regions_[piece.region]; }

  /// Records bytes of a piece that move in place. `layout` is the piece's in the file.
  void note_piece(std::size_t piece, const Strided& layout, Range positions, const char* bytes);
  /// Records what an aggregator moves. `bytes` start where the window does.
  void note_window(const Window& window, const char* bytes);
  /// Looks for NaN and infinities in bytes that are being saved.
  void note_elements(std::size_t piece, std::string_view bytes);

  /// Runs `work` on so many threads, this one among them, each with a Transfer of its own for the
  /// pieces. Then takes in what they have learned, or throws what one has thrown.
  void in_threads(std::size_t count, const std::function<void(Transfer&)>& work);

  /// Of the bytes that it has moved in place, and of the elements that it has looked at.
  [[nodiscard]] RegionSum piece_sum(std::size_t piece) const {
    return {region_of(pieces_[piece]).number, crcs_[piece].value(), specials_[piece]};
  }
  [[nodiscard]] const std::vector<RegionSum>& window_sums() const { return window_sums_; }

 private:
  Direction direction_;
  std::span<const Region> regions_;
  std::span<const Piece> pieces_;
  // By piece.
  std::vector<CrcPart> crcs_;
  std::vector<std::uint8_t> specials_;
  std::vector<RegionSum> window_sums_;
};

}  // namespace relight::detail
