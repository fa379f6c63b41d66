#pragma once

#include <functional>
#include <span>
#include <vector>

#include "comm/group.hpp"
#include "transfer/plan.hpp"

namespace relight::detail {

/// The ranks that touch the file for the others. The same on every rank.
struct Aggregators {
  /// If fewer are needed, the first ones serve.
  std::vector<int> ranks{0};
  /// Gives the rank that has the window of this number. If it is empty, any may have it.
  std::function<int(std::uint64_t)> choose{};

  static Aggregators all_ranks(const Group& group);
  /// A few ranks of each host, the hosts' first ones first. Collective.
  static Aggregators by_host(Group& group, std::string_view host);
};

/// One window's part of the aggregated regions, as its aggregator knows it.
struct Window {
  struct Part {
    Range file_range{};
    std::uint64_t region_end = 0;
    std::uint32_t region_number = 0;
  };

  std::uint64_t number = 0;
  std::uint32_t round = 0;
  /// In file order.
  std::vector<Part> parts{};

  /// The offset in the file at which its buffer starts.
  [[nodiscard]] std::uint64_t start() const { return number * window_bytes; }
  /// The parts, joined where they touch.
  [[nodiscard]] std::vector<Range> extents() const;
};

/// A slice that this rank sends to an aggregator, or wants from it.
struct Errand {
  std::uint32_t round = 0;
  int aggregator = 0;
  std::uint64_t window = 0;
  Slice slice{};
};

/// The most that a rank sends or receives in one round, unless a single window has more.
inline constexpr std::uint64_t round_budget_bytes = 32 << 20;

/// This rank's share of moving the aggregated regions. In a round, an aggregator has at most one
/// window. Those of a round lie all over the file, so that ranks which hold different tensors,
/// such as experts and pipeline stages, are at work at the same time.
class WindowPlan {
 public:
  /// Collective. It touches no file.
  WindowPlan(Group& group, const Aggregators& aggregators, std::span<const Region> regions,
             std::span<const Piece> pieces);

  /// The same on every rank.
  [[nodiscard]] std::uint32_t rounds() const { return rounds_; }
  /// Those that this rank aggregates, in the order of their rounds.
  [[nodiscard]] const std::vector<Window>& windows() const { return windows_; }
  /// Null if this rank has none in that round.
  [[nodiscard]] const Window* window_in(std::uint32_t round) const;
  /// In order of aggregator.
  [[nodiscard]] std::span<const Errand> errands_in(std::uint32_t round) const;

 private:
  std::uint32_t rounds_ = 0;
  std::vector<Window> windows_;
  std::vector<Errand> errands_;
};

}  // namespace relight::detail
