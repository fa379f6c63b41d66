#pragma once

#include <span>
#include <vector>

#include "transfer/holders.hpp"
#include "transfer/medium.hpp"

// Whole transfers, with their checksums. Collective, and the results are the same on every rank.
namespace relight::detail {

/// The route of a region whose pieces cover it exactly.
Route route_for(Io io, const Region& region, Grain grain);

struct Written {
  /// By region.
  std::vector<std::uint32_t> crcs;
  /// Likewise: the bits of `special_values`.
  std::vector<std::uint64_t> specials;
};

/// The regions are routed already, and the ranks' pieces cover them exactly.
Written write_regions(Medium& file, std::span<const Region> regions, std::span<const Piece> pieces);

/// Fills the pieces, which may overlap and leave gaps, and verifies the whole of every region
/// that any rank has a piece of. Sets their routes, and returns those of which some copy is wrong.
std::vector<std::size_t> read_regions(Medium& file, std::span<Region> regions,
                                      std::vector<Piece> pieces);

/// Its first step: routes the regions that are asked for, and shares out the reading of each box
/// among its holders. Returns each piece's holding.
std::vector<Holding> plan_reads(Group& group, Io io, std::span<Region> regions,
                                std::span<Piece> pieces);

/// Those of the `chosen` regions whose bytes in the file do not match their CRC. Ranks may choose
/// different ones.
std::vector<std::size_t> verify_regions(Medium& file, std::vector<Region> regions,
                                        std::span<const std::size_t> chosen);

}  // namespace relight::detail
