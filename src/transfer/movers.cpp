#include "transfer/movers.hpp"

#include <set>

#include "comm/shuffle.hpp"

namespace relight::detail {
namespace {

/// The CRCs of the regions. `counts` says which pieces stand for their box.
template <class Counts>
std::vector<std::uint32_t> combine_crcs(Group& group, const Transfer& transfer, Counts counts) {
  std::vector<std::uint64_t> parts(transfer.regions().size());
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = transfer.aggregated_crc(i);
  for (std::size_t i = 0; i < transfer.pieces().size(); ++i) {
    if (counts(i)) parts[transfer.pieces()[i].region] ^= transfer.piece_crc(i);
  }
  group.all_reduce(parts, Group::Reduction::bit_xor);
  return {parts.begin(), parts.end()};
}

std::size_t region_of_topic(std::string_view topic) { return Unpacker(topic).get<std::size_t>(); }

/// Tells each holder its place among the holders of its box, and its partners.
void answer_holders(const Holders& holders_of_boxes, std::span<Asked> asked) {
  std::vector<std::vector<int>> ranks(holders_of_boxes.distinct.size());
  for (std::size_t i = 0; i < asked.size(); ++i)
    ranks[holders_of_boxes.holdings[i].box].push_back(asked[i].rank);
  for (std::size_t i = 0; i < asked.size(); ++i) {
    const Holding& holding = holders_of_boxes.holdings[i];
    Packer answer;
    holding.pack(answer);
    for (std::uint32_t distance = 1; distance < holding.holders; distance *= 2) {
      answer.put(
          ranks[holding.box][(holding.holder + holding.holders - distance) % holding.holders]);
      answer.put(ranks[holding.box][(holding.holder + distance) % holding.holders]);
    }
    asked[i].answer = answer.take();
  }
}

Route route_for_read(Io io, const Region& region, const Holders& holders_of_boxes) {
  // With gaps or overlaps, the pieces' CRCs would not add up to the region's.
  if (tiling_flaw(region.shape, holders_of_boxes.distinct)) return Route::aggregated;
  // A whole tensor takes one read, however small it is.
  return route_for(io, region,
                   holders_of_boxes.distinct.size() == 1
                       ? Grain::coarse
                       : holders_of_boxes.grain(region.dtype, region.shape));
}

std::vector<std::size_t> wrong_regions(Group& group, const Transfer& transfer,
                                       std::span<const Holding> holdings) {
  const std::span<const Region> regions = transfer.regions();
  const std::span<const Piece> pieces = transfer.pieces();

  std::set<std::size_t> damaged;
  const std::vector<std::uint32_t> crcs =
      combine_crcs(group, transfer, [&](std::size_t i) { return holdings[i].holder == 0; });
  for (std::size_t i = 0; i < regions.size(); ++i) {
    if (regions[i].route != Route::none && crcs[i] != regions[i].crc) damaged.insert(i);
  }
  // That verified the first holder's copy of each box. The others must equal it.
  std::vector<Question> copies;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (holdings[i].holders == 1 || regions[pieces[i].region].route != Route::in_place) continue;
    copies.push_back({Packer().put(pieces[i].region).put(holdings[i].box).take(),
                      Packer().put(transfer.piece_crc(i)).take()});
  }
  for (const std::string& topic : disputed_topics(group, copies)) {
    damaged.insert(region_of_topic(topic));
  }
  return {damaged.begin(), damaged.end()};
}

}  // namespace

Route route_for(Io io, const Region& region, Grain grain) {
  // Each dataset costs collective calls of its own, which only a large one is worth. MPI-IO joins
  // its small boxes well. Strided ones it may write a run at a time, as OMPIO does on two ranks.
  const bool is_large = region.file_range().size() >= window_bytes;
  const bool in_place = (io == Io::direct && grain == Grain::coarse) ||
                        (io == Io::collective && is_large && grain != Grain::strided);
  return in_place ? Route::in_place : Route::aggregated;
}

Written write_regions(Medium& file, std::span<const Region> regions,
                      std::span<const Piece> pieces) {
  Transfer transfer(Direction::write, regions, pieces);
  file.move(transfer);
  Written written{combine_crcs(file.group(), transfer, [](std::size_t) { return true; }),
                  transfer.specials()};
  if (file.group().any(std::ranges::any_of(written.specials, std::identity())))
    file.group().all_reduce(written.specials, Group::Reduction::bit_or);
  return written;
}

std::vector<Holding> plan_reads(Group& group, Io io, std::span<Region> regions,
                                std::span<Piece> pieces) {
  std::vector<Question> questions;
  questions.reserve(pieces.size());
  for (const Piece& piece : pieces) {
    Packer box;
    pack_box(box, piece.box);
    questions.push_back({Packer().put(piece.region).take(), box.take()});
  }
  const auto reduce = [&](std::string_view topic, std::span<Asked> asked) {
    std::vector<Box> boxes;
    boxes.reserve(asked.size());
    for (const Asked& question : asked) {
      Unpacker in(question.body);
      boxes.push_back(unpack_box(in));
    }
    const Holders holders_of_boxes(boxes);
    answer_holders(holders_of_boxes, asked);
    return Packer()
        .put(route_for_read(io, regions[region_of_topic(topic)], holders_of_boxes))
        .take();
  };
  const Reduced reduced = shuffle_reduce(group, questions, reduce);
  for (const auto& [topic, finding] : reduced.findings) {
    regions[region_of_topic(topic)].route = Unpacker(finding).get<Route>();
  }

  std::vector<Holding> holdings;
  holdings.reserve(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    Unpacker in(reduced.answers[i]);
    const Holding& holding = holdings.emplace_back(Holding::unpack(in));
    // On the other routes, aggregators read the bytes once.
    if (io != Io::direct || regions[pieces[i].region].route != Route::in_place) continue;
    pieces[i].share = holding.holder;
    pieces[i].sharers = holding.holders;
    while (!in.done()) pieces[i].partners.push_back({in.get<int>(), in.get<int>()});
  }
  return holdings;
}

std::vector<std::size_t> read_regions(Medium& file, std::span<Region> regions,
                                      std::vector<Piece> pieces) {
  for (Region& region : regions) region.route = Route::none;
  const std::vector<Holding> holdings = plan_reads(file.group(), file.io(), regions, pieces);
  Transfer transfer(Direction::read, regions, pieces);
  file.move(transfer);
  return wrong_regions(file.group(), transfer, holdings);
}

std::vector<std::size_t> verify_regions(Medium& file, std::vector<Region> regions,
                                        std::span<const std::size_t> chosen) {
  std::vector<std::uint64_t> wanted(regions.size());
  for (const std::size_t region : chosen) wanted[region] = 1;
  file.group().all_reduce(wanted, Group::Reduction::max);
  for (std::size_t i = 0; i < regions.size(); ++i)
    regions[i].route = wanted[i] != 0 ? Route::aggregated : Route::none;
  Transfer transfer(Direction::read, regions, {});
  file.move_plainly(transfer);
  return wrong_regions(file.group(), transfer, {});
}

}  // namespace relight::detail
