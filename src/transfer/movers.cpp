#include "transfer/movers.hpp"

#include <algorithm>

#include "comm/shuffle.hpp"

namespace relight::detail {
namespace {

/// Leaves one for each region, in their order.
void add_up(std::vector<RegionSum>& sums) {
  std::ranges::sort(sums, {}, &RegionSum::region);
  std::size_t count = 0;
  for (const RegionSum& sum : sums) {
    if (count > 0 && sums[count - 1].region == sum.region) {
      sums[count - 1].crc ^= sum.crc;
      sums[count - 1].specials |= sum.specials;
    } else {
      sums[count++] = sum;
    }
  }
  sums.resize(count);
}

std::vector<RegionSum> add_up_on_root(Group& group, std::span<const RegionSum> own) {
  const auto encode = [](std::span<const RegionSum> sums) {
    return std::string(reinterpret_cast<const char*>(sums.data()), sums.size_bytes());
  };
  const auto added_up = [](const std::string& bytes) {
    std::vector<RegionSum> sums(bytes.size() / sizeof(RegionSum));
    std::ranges::copy(bytes, reinterpret_cast<char*>(sums.data()));
    add_up(sums);
    return sums;
  };
  return added_up(
      group.collect(encode(own), [&](std::string& bytes) { bytes = encode(added_up(bytes)); }));
}

/// Tells each holder the route, its place among the holders of its box, and its partners.
void answer_holders(Io io, std::span<Asked> asked) {
  DType dtype{};
  Shape shape;
  std::vector<Box> boxes;
  boxes.reserve(asked.size());
  for (const Asked& question : asked) {
    Unpacker in(question.body);
    dtype = in.get<DType>();
    shape = in.get_brief_shape();
    boxes.push_back(unpack_box(in));
  }
  const Holders holders(boxes);
  // With gaps or overlaps, the pieces' CRCs would not add up to the region's. A whole tensor takes
  // one read, however small it is.
  Route route = Route::aggregated;
  if (!tiling_flaw(shape, holders.distinct)) {
    route = route_for(io, byte_count(dtype, shape),
                      holders.distinct.size() == 1 ? Grain::coarse : holders.grain(dtype, shape));
  }

  std::vector<std::vector<int>> ranks(holders.distinct.size());
  for (std::size_t i = 0; i < asked.size(); ++i)
    ranks[holders.holdings[i].box].push_back(asked[i].rank);
  for (std::size_t i = 0; i < asked.size(); ++i) {
    const Holding& holding = holders.holdings[i];
    const std::vector<int>& fellows = ranks[holding.box];
    Packer answer;
    holding.pack(answer.put(route));
    for (std::uint32_t distance = 1; distance < holding.holders; distance *= 2) {
      answer.put(fellows[(holding.holder + holding.holders - distance) % holding.holders]);
      answer.put(fellows[(holding.holder + distance) % holding.holders]);
    }
    asked[i].answer = answer.take();
  }
}

TextList ask_about_pieces(Group& group, Io io, std::span<const Region> regions,
                          std::span<const Piece> pieces) {
  Questions questions;
  Packer topic;
  Packer body;
  for (const Piece& piece : pieces) {
    const Region& region = regions[piece.region];
    body.clear().put(region.dtype);
    if (region.shape != nullptr) {
      pack_box(body.put_brief(*region.shape), piece.shard->offset, piece.memory().shape);
    } else {
      pack_box(body.put_brief(region.extents()), piece.shard->offset, piece.box(region).extent);
    }
    questions.add(topic.clear().put(region.number).bytes(), body.bytes());
  }
  // Most tensors of a model are held just like many others.
  TextSet cases;
  std::vector<std::size_t> first_answers;
  TextList answers;
  return ask(group, std::move(questions), [&](std::string_view, std::span<Asked> asked) {
    body.clear();
    for (const Asked& question : asked) body.put(question.rank).put(question.body);
    if (const auto [known, is_new] = cases.insert(body.bytes()); !is_new) {
      for (std::size_t next = first_answers[known]; Asked& question : asked)
        question.answer = answers[next++];
      return;
    }
    answer_holders(io, asked);
    first_answers.push_back(answers.size());
    for (const Asked& question : asked) answers.add(question.answer);
  });
}

std::vector<std::size_t> wrong_regions(Group& group, const Transfer& transfer,
                                       std::span<const Holding> holdings) {
  // A region's CRC and the parts of it cancel out.
  std::vector<RegionSum> sums = transfer.window_sums();
  for (const Region& region : transfer.regions()) {
    if (region.is_led_here) sums.push_back({region.number, region.crc});
  }
  // That verifies the first holder's copy of each box. The others must equal it.
  Questions copies;
  for (std::size_t i = 0; i < holdings.size(); ++i) {
    if (transfer.region_of(transfer.pieces()[i]).route != Route::in_place) continue;
    const RegionSum sum = transfer.piece_sum(i);
    if (holdings[i].holder == 0) sums.push_back(sum);
    if (holdings[i].holders > 1)
      copies.add(Packer().put(sum.region).put(holdings[i].box).bytes(),
                 Packer().put(sum.crc).bytes());
  }

  Packer on_root;
  for (const RegionSum& sum : add_up_on_root(group, sums)) {
    if (sum.crc != 0) on_root.put(sum.region);
  }
  std::string numbers = on_root.take();
  group.broadcast(numbers, 0);
  std::vector<std::size_t> wrong;
  for (Unpacker in(numbers); !in.done();) wrong.push_back(in.get<std::uint32_t>());
  for (const std::string& topic : disputed_topics(group, std::move(copies)))
    wrong.push_back(Unpacker(topic).get<std::uint32_t>());
  std::ranges::sort(wrong);
  wrong.erase(std::ranges::unique(wrong).begin(), wrong.end());
  return wrong;
}

}  // namespace

Route route_for(Io io, std::uint64_t bytes, Grain grain) {
  // Each dataset costs collective calls of its own, which only a large one is worth. MPI-IO joins
  // its small boxes well. Strided ones it may write a run at a time, as OMPIO does on two ranks.
  const bool in_place = (io == Io::direct && grain == Grain::coarse) ||
                        (io == Io::collective && bytes >= window_bytes && grain != Grain::strided);
  return in_place ? Route::in_place : Route::aggregated;
}

std::vector<RegionSum> write_regions(Medium& file, std::span<const Region> regions,
                                     std::span<const Piece> pieces) {
  Transfer transfer(Direction::write, regions, pieces);
  file.move(transfer);
  std::vector<RegionSum> sums = transfer.window_sums();
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (const RegionSum sum = transfer.piece_sum(i); sum.crc != 0 || sum.specials != 0)
      sums.push_back(sum);
  }
  return add_up_on_root(file.group(), sums);
}

std::vector<Holding> plan_reads(Group& group, Io io, std::span<Region> regions,
                                std::span<Piece> pieces) {
  const TextList answers = ask_about_pieces(group, io, regions, pieces);
  std::vector<Holding> holdings;
  holdings.reserve(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    Unpacker in(answers[i]);
    Region& region = regions[pieces[i].region];
    region.route = in.get<Route>();
    const Holding& holding = holdings.emplace_back(Holding::unpack(in));
    region.is_led_here = region.is_led_here || holding.is_first();
    // On the other routes, aggregators read the bytes once.
    if (io != Io::direct || region.route != Route::in_place) continue;
    pieces[i].share = holding.holder;
    pieces[i].sharers = holding.holders;
    while (!in.done()) pieces[i].partners.push_back({in.get<int>(), in.get<int>()});
  }
  return holdings;
}

std::vector<std::size_t> read_regions(Medium& file, std::span<Region> regions,
                                      std::span<Piece> pieces) {
  const std::vector<Holding> holdings = plan_reads(file.group(), file.io(), regions, pieces);
  Transfer transfer(Direction::read, regions, pieces);
  file.move(transfer);
  return wrong_regions(file.group(), transfer, holdings);
}

std::vector<std::size_t> verify_regions(Medium& file, std::vector<Region> regions) {
  for (Region& region : regions) {
    region.route = Route::aggregated;
    region.is_led_here = true;
  }
  Transfer transfer(Direction::read, regions, {});
  file.move_plainly(transfer);
  return wrong_regions(file.group(), transfer, {});
}

}  // namespace relight::detail
