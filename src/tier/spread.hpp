#pragma once

#include <algorithm>
#include <cstdint>

#include "transfer/plan.hpp"

namespace relight::detail {

/// How a checkpoint's file is dealt out. It is cut into stripes of a window each, and the parts
/// take turns at runs of stripes. A part stores its stripes back to back.
struct Spread {
  /// A stripe is stored with the start of the next, since a window's last element may reach there.
  static constexpr std::uint64_t overlap_bytes = 4096;
  static constexpr std::uint64_t stride = window_bytes + overlap_bytes;

  std::uint64_t file_bytes = 0;
  std::uint64_t hosts = 1;
  /// With a stripe for each rank of a host, each rank's share of a replica belongs to its own host.
  std::uint64_t run = 1;

  [[nodiscard]] std::uint64_t stripes() const {
    return (file_bytes + window_bytes - 1) / window_bytes;
  }
  /// A small file has fewer parts than there are hosts.
  [[nodiscard]] std::uint64_t parts() const { return std::min(hosts, (stripes() + run - 1) / run); }
  [[nodiscard]] std::uint64_t part_of(std::uint64_t stripe) const { return stripe / run % hosts; }
  /// Its number among the stripes of its part.
  [[nodiscard]] std::uint64_t place_of(std::uint64_t stripe) const {
    return (stripe / run / hosts * run) + (stripe % run);
  }
  [[nodiscard]] std::uint64_t stripe_at(std::uint64_t part, std::uint64_t place) const {
    return (((place / run * hosts) + part) * run) + (place % run);
  }
  [[nodiscard]] std::uint64_t stripes_in(std::uint64_t part) const {
    const std::uint64_t left = stripes() % (run * hosts);
    return (stripes() / (run * hosts) * run) + std::min(run, left - std::min(left, part * run));
  }

  /// The bytes of the file that are stored with a stripe.
  [[nodiscard]] Range stored(std::uint64_t stripe) const {
    return {stripe * window_bytes, std::min(file_bytes, (stripe * window_bytes) + stride)};
  }
  /// Where a byte of that range lies in the stripe's part.
  [[nodiscard]] std::uint64_t offset_in_part(std::uint64_t stripe, std::uint64_t offset) const {
    return (place_of(stripe) * stride) + (offset - (stripe * window_bytes));
  }
  [[nodiscard]] std::uint64_t part_bytes(std::uint64_t part) const {
    const std::uint64_t last = stripe_at(part, stripes_in(part) - 1);
    return offset_in_part(last, stored(last).end);
  }

  bool operator==(const Spread&) const = default;
};

/// Calls `visit(stripe, range)` for each stripe's share of a range of the file, without overlap.
template <class Visit>
void for_each_stripe(Range range, Visit visit) {
  for (std::uint64_t at = range.begin; at < range.end;) {
    const std::uint64_t stripe = at / window_bytes;
    const std::uint64_t end = std::min(range.end, (stripe + 1) * window_bytes);
    visit(stripe, Range{std::exchange(at, end), end});
  }
}

}  // namespace relight::detail
