#pragma once

#include <span>
#include <vector>

#include "transfer/holders.hpp"
#include "transfer/medium.hpp"

// Whole transfers, with their checksums. All of it is collective, and regions are given by their
// numbers in the file.
namespace relight::detail {

/// The route of a region of so many bytes, whose pieces cover it exactly. Local.
Route route_for(Io io, std::uint64_t bytes, Grain grain);

/// The regions are routed already, and the ranks' pieces cover them exactly. On rank 0, returns
/// one sum for each region, but may leave out those that are zero.
std::vector<RegionSum> write_regions(Medium& file, std::span<const Region> regions,
                                     std::span<const Piece> pieces);

/// Fills the pieces, which may overlap and leave gaps, and verifies the whole of every region
/// that any rank has a piece of. Returns on every rank those of which some copy is wrong.
std::vector<std::size_t> read_regions(Medium& file, std::span<Region> regions,
                                      std::span<Piece> pieces);

/// Its first step: routes the regions, gives each a leader, and shares out the reading of each box
/// among its holders. Returns each piece's holding.
std::vector<Holding> plan_reads(Group& group, Io io, std::span<Region> regions,
                                std::span<Piece> pieces);

/// Those of all ranks' regions whose bytes in the file do not match their CRC. No two ranks may
/// list the same one.
std::vector<std::size_t> verify_regions(Medium& file, std::vector<Region> regions);

}  // namespace relight::detail
