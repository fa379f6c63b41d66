#include "transfer/window_plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "comm/bits.hpp"
#include "comm/shuffle.hpp"

namespace relight::detail {
namespace {

/// One rank cannot fill a host's link, and each that writes takes locks and memory.
constexpr std::size_t aggregators_per_host = 4;

/// Calls `visit(region, window, its part of the region)` for the aggregated regions led here.
template <class Visit>
void for_each_led_part(std::span<const Region> regions, Visit visit) {
  for (const Region& region : regions) {
    if (region.route != Route::aggregated || !region.is_led_here) continue;
    for (std::uint64_t window = region.file_range.begin / window_bytes;
         window * window_bytes < region.file_range.end; ++window) {
      if (const Range part = part_in_window(region.file_range, window); part.size() > 0)
        visit(region, window, part);
    }
  }
}

/// Numbers the windows that have aggregated bytes, alike on all ranks. In a very large file it goes
/// by blocks of windows, so that it stays small, and then some of them have none.
class UsedWindows {
 public:
  UsedWindows(Group& group, std::span<const Region> regions) {
    constexpr std::uint64_t most_blocks = 1 << 14;
    for (const Region& region : regions) {
      if (region.route == Route::aggregated)
        end_ = std::max(end_, (region.file_range.end + window_bytes - 1) / window_bytes);
    }
    group.all_reduce({&end_, 1}, Group::Reduction::max);
    if (end_ == 0) return;
    block_ = (end_ + most_blocks - 1) / most_blocks;
    Bits used((end_ + block_ - 1) / block_);
    for_each_led_part(
        regions, [&](const Region&, std::uint64_t window, Range) { used.insert(window / block_); });
    used.unite(group);
    blocks_ = used.numbers();
  }

  [[nodiscard]] std::uint64_t size() const {
    if (blocks_.empty()) return 0;
    return ((blocks_.size() - 1) * block_) + std::min(block_, end_ - (blocks_.back() * block_));
  }
  [[nodiscard]] std::uint64_t place_of(std::uint64_t window) const {
    const auto before = std::ranges::lower_bound(blocks_, window / block_) - blocks_.begin();
    return (static_cast<std::uint64_t>(before) * block_) + (window % block_);
  }
  [[nodiscard]] std::uint64_t at(std::uint64_t place) const {
    return (blocks_[place / block_] * block_) + (place % block_);
  }

 private:
  std::uint64_t end_ = 0;
  std::uint64_t block_ = 1;
  std::vector<std::uint32_t> blocks_;
};

/// When and where each window moves, if about `width` of them move at a time.
class Timetable {
 public:
  struct Turn {
    std::uint32_t round;
    int aggregator;
    /// Differs between the windows of a round, and between those of an aggregator.
    std::uint64_t lot;
  };

  Timetable(const UsedWindows& used, const Aggregators& aggregators, std::uint64_t width)
      : used_(used),
        aggregators_(aggregators),
        width_(width),
        rounds_(static_cast<std::uint32_t>((used.size() + width - 1) / width)) {
    if (!aggregators.choose) return;
    std::unordered_map<int, std::uint32_t> next_free;
    for (std::uint64_t place = 0; place < used.size(); ++place) {
      std::uint32_t& next = next_free[aggregators.choose(used.at(place))];
      chosen_rounds_.push_back(std::max(next, static_cast<std::uint32_t>(place / width)));
      next = chosen_rounds_.back() + 1;
      rounds_ = std::max(rounds_, next);
    }
  }

  [[nodiscard]] std::uint32_t rounds() const { return rounds_; }
  [[nodiscard]] Turn turn_of(std::uint64_t window) const {
    const std::uint64_t place = used_.place_of(window);
    if (aggregators_.choose) return {chosen_rounds_[place], aggregators_.choose(window), place};
    // Each aggregator goes through its own stretch of the file.
    const std::uint64_t stretch = place * width_ / used_.size();
    const std::uint64_t round = place - (((stretch * used_.size()) + width_ - 1) / width_);
    return {static_cast<std::uint32_t>(round), aggregators_.ranks[stretch], round + stretch};
  }

 private:
  const UsedWindows& used_;
  const Aggregators& aggregators_;
  std::uint64_t width_;
  std::uint32_t rounds_;
  std::vector<std::uint32_t> chosen_rounds_;
};

std::vector<Errand> list_errands(const Timetable& timetable, int ranks,
                                 std::span<const Region> regions, std::span<const Piece> pieces) {
  std::vector<Errand> errands;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const Piece& piece = pieces[i];
    if (regions[piece.region].route != Route::aggregated) continue;
    for_each_window(piece, regions[piece.region], [&](std::uint64_t window, Range positions) {
      const auto [round, aggregator, lot] = timetable.turn_of(window);
      // If all ranks hold the box, the aggregator takes its own, and nothing travels.
      const std::uint64_t share = std::cmp_equal(piece.sharers, ranks)
                                      ? static_cast<std::uint64_t>(aggregator)
                                      : lot % piece.sharers;
      if (share == piece.share) errands.push_back({round, aggregator, window, {i, positions}});
    });
  }
  std::ranges::stable_sort(
      errands, {}, [](const Errand& errand) { return std::pair(errand.round, errand.aggregator); });
  return errands;
}

std::uint64_t peak_round_bytes(std::span<const Errand> errands) {
  std::uint64_t peak = 0;
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < errands.size(); ++i) {
    if (i > 0 && errands[i].round != errands[i - 1].round) bytes = 0;
    bytes += errands[i].slice.positions.size();
    peak = std::max(peak, bytes);
  }
  return peak;
}

/// Each region's leader tells the aggregators which parts of it they have.
std::vector<Window> receive_windows(Group& group, const Timetable& timetable,
                                    std::span<const Region> regions) {
  std::map<int, Packer> lists;
  for_each_led_part(regions, [&](const Region& region, std::uint64_t window, Range part) {
    Packer& list = lists[timetable.turn_of(window).aggregator];
    list.put(window).put(part.begin).put(part.end).put(region.file_range.end).put(region.number);
  });
  std::vector<Parcel> outgoing;
  outgoing.reserve(lists.size());
  for (const auto& [aggregator, list] : lists) outgoing.push_back({aggregator, list.bytes()});

  Buffer storage;
  std::map<std::uint64_t, std::vector<Window::Part>> parts;
  for (const Parcel& parcel : group.exchange(outgoing, storage)) {
    for (Unpacker in(parcel.bytes); !in.done();) {
      std::vector<Window::Part>& own = parts[in.get<std::uint64_t>()];
      own.push_back({{in.get<std::uint64_t>(), in.get<std::uint64_t>()},
                     in.get<std::uint64_t>(),
                     in.get<std::uint32_t>()});
    }
  }
  std::vector<Window> windows;
  for (auto& [number, own] : parts) {
    std::ranges::sort(own, {}, [](const Window::Part& part) { return part.file_range.begin; });
    windows.push_back({number, timetable.turn_of(number).round, std::move(own)});
  }
  return windows;
}

}  // namespace

Aggregators Aggregators::all_ranks(const Group& group) {
  Aggregators all{std::vector<int>(static_cast<std::size_t>(group.size()))};
  std::iota(all.ranks.begin(), all.ranks.end(), 0);
  return all;
}

Aggregators Aggregators::by_host(Group& group, std::string_view host) {
  const auto ranks = static_cast<std::size_t>(group.size());
  const auto place = static_cast<std::size_t>(place_on_host(group, host).rank);
  Bits chosen(aggregators_per_host * ranks);
  if (place < aggregators_per_host)
    chosen.insert((place * ranks) + static_cast<std::size_t>(group.rank()));
  chosen.unite(group);
  std::vector<int> listed;
  for (const std::uint32_t bit : chosen.numbers()) listed.push_back(static_cast<int>(bit % ranks));
  return {std::move(listed)};
}

std::vector<Range> Window::extents() const {
  std::vector<Range> joined;
  for (const Part& part : parts) {
    if (!joined.empty() && joined.back().end == part.file_range.begin) {
      joined.back().end = part.file_range.end;
    } else {
      joined.push_back(part.file_range);
    }
  }
  return joined;
}

WindowPlan::WindowPlan(Group& group, const Aggregators& aggregators,
                       std::span<const Region> regions, std::span<const Piece> pieces) {
  const UsedWindows used(group, regions);
  // One window for every aggregator, unless some rank holds too much of them.
  for (std::uint64_t width = std::min(aggregators.ranks.size(), used.size()); width > 0;) {
    const Timetable timetable(used, aggregators, width);
    errands_ = list_errands(timetable, group.size(), regions, pieces);
    std::uint64_t peak = peak_round_bytes(errands_);
    if (width > 1) group.all_reduce({&peak, 1}, Group::Reduction::max);
    if (width == 1 || peak <= round_budget_bytes) {
      rounds_ = timetable.rounds();
      windows_ = receive_windows(group, timetable, regions);
      return;
    }
    width = std::max<std::uint64_t>(1, std::min(width * 3 / 4, width * round_budget_bytes / peak));
  }
}

const Window* WindowPlan::window_in(std::uint32_t round) const {
  const auto found = std::ranges::lower_bound(windows_, round, {}, &Window::round);
  return found != windows_.end() && found->round == round ? &*found : nullptr;
}

std::span<const Errand> WindowPlan::errands_in(std::uint32_t round) const {
  return std::ranges::equal_range(errands_, round, {}, &Errand::round);
}

}  // namespace relight::detail
