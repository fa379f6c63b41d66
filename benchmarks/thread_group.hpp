#pragma once

#include <algorithm>
#include <barrier>
#include <cstring>
#include <mutex>

#include "comm/group.hpp"

namespace relight::bench {

/// Ranks that are threads of one process. Unlike in other groups, all take part in `send_receive`,
/// and its sends are in order of peer, as `exchange` makes them.
class ThreadGroup final : public detail::Group {
 public:
  using Numbers = std::span<std::uint64_t>;

  struct Shared {
    explicit Shared(int ranks) : barrier(ranks), offers(static_cast<std::size_t>(ranks)) {}

    std::barrier<> barrier;
    /// By rank, the argument of its current call.
    std::vector<const void*> offers;
    std::mutex mutex;
  };

  ThreadGroup(Shared& shared, int rank)
      : Group(rank, static_cast<int>(shared.offers.size())), shared_(shared) {}

  /// Sent and received. A broadcast or a reduction counts once, as for a leaf of MPI's tree.
  [[nodiscard]] std::uint64_t traffic_bytes() const { return traffic_bytes_; }

  void broadcast_bytes(std::span<char> bytes, int root) override {
    traffic_bytes_ += bytes.size();
    meet(bytes, [&] {
      if (rank() != root) std::ranges::copy(offer_of<std::span<char>>(root), bytes.begin());
    });
  }

  void all_reduce(Numbers numbers, Reduction reduction) override {
    meet(numbers, [&] {
      if (is_root()) return;
      const std::scoped_lock lock(shared_.mutex);
      const auto totals = offer_of<Numbers>(0);
      for (std::size_t i = 0; i < numbers.size(); ++i)
        totals[i] = combine(reduction, totals[i], numbers[i]);
    });
    traffic_bytes_ += numbers.size_bytes();
    broadcast_bytes({reinterpret_cast<char*>(numbers.data()), numbers.size_bytes()}, 0);
  }

  void all_to_all(Numbers numbers) override {
    traffic_bytes_ += 2 * numbers.size_bytes();
    std::vector<std::uint64_t> received;
    meet(numbers, [&] {
      for (int peer = 0; peer < size(); ++peer)
        received.push_back(offer_of<Numbers>(peer)[static_cast<std::size_t>(rank())]);
    });
    std::ranges::copy(received, numbers.begin());
  }

  void send_receive(std::span<const Message> sends, std::span<const Message> receives) override {
    for (const Message& message : sends) traffic_bytes_ += message.size;
    meet(sends, [&] {
      for (const Message& message : receives) {
        const auto theirs = offer_of<std::span<const Message>>(message.peer);
        std::memcpy(message.data,
                    std::ranges::lower_bound(theirs, rank(), {}, &Message::peer)->data,
                    message.size);
        traffic_bytes_ += message.size;
      }
    });
  }

  void close() override {}

 private:
  static std::uint64_t combine(Reduction reduction, std::uint64_t a, std::uint64_t b) {
    if (reduction == Reduction::max) return std::max(a, b);
    if (reduction == Reduction::sum) return a + b;
    return reduction == Reduction::bit_or ? a | b : a ^ b;
  }

  template <class Offer, class Work>
  void meet(const Offer& offer, Work work) {
    shared_.offers[static_cast<std::size_t>(rank())] = &offer;
    shared_.barrier.arrive_and_wait();
    work();
    shared_.barrier.arrive_and_wait();
  }

  template <class Offer>
  [[nodiscard]] Offer offer_of(int peer) const {
    return *static_cast<const Offer*>(shared_.offers[static_cast<std::size_t>(peer)]);
  }

  Shared& shared_;
  std::uint64_t traffic_bytes_ = 0;
};

}  // namespace relight::bench
