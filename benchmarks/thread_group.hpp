#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "comm/group.hpp"

namespace relight::bench {

/// Ranks that are threads of one process, so that there can be thousands.
class ThreadGroup : public detail::Group {
  struct Mailbox;

 public:
  using Shared = std::vector<Mailbox>;

  ThreadGroup(Shared& shared, int rank)
      : Group(rank, static_cast<int>(shared.size())), shared_(shared) {}

  void broadcast_bytes(std::span<char> bytes, int root) override {
    if (rank() != root) meet({}, {{{parent(root), bytes.data(), bytes.size()}}});
    std::vector<Message> sends;
    for (const int child : children(root)) sends.push_back({child, bytes.data(), bytes.size()});
    meet(sends, {});
  }

  void all_reduce(std::span<std::uint64_t> numbers, Reduction reduction) override {
    const std::span own(reinterpret_cast<char*>(numbers.data()), numbers.size_bytes());
    for (const int child : children(0)) {
      std::vector<std::uint64_t> theirs(numbers.size());
      meet({}, {{{child, reinterpret_cast<char*>(theirs.data()), own.size()}}});
      for (std::size_t i = 0; i < numbers.size(); ++i)
        numbers[i] = combine(reduction, numbers[i], theirs[i]);
    }
    if (!is_root()) meet({{{parent(0), own.data(), own.size()}}}, {});
    ThreadGroup::broadcast_bytes(own, 0);
  }

  void send_receive(std::span<const Message> sends, std::span<const Message> receives) override {
    meet(sends, receives);
  }

  void close() override {}

 private:
  static constexpr int fan_out = 32;

  struct Mailbox {
    /// Those for this rank whose other end has not come yet, by sender.
    std::multimap<int, Message> sends;
    std::multimap<int, Message> receives;
    /// Of this rank's own.
    std::size_t unfinished = 0;
    std::mutex mutex;
    std::condition_variable finished;
  };

  static std::uint64_t combine(Reduction reduction, std::uint64_t a, std::uint64_t b) {
    if (reduction == Reduction::max) return std::max(a, b);
    if (reduction == Reduction::sum) return a + b;
    return reduction == Reduction::bit_or ? a | b : a ^ b;
  }

  [[nodiscard]] int place(int root) const { return (rank() + size() - root) % size(); }
  [[nodiscard]] int parent(int root) const {
    return (((place(root) - 1) / fan_out) + root) % size();
  }
  [[nodiscard]] std::vector<int> children(int root) const {
    std::vector<int> ranks;
    const int first = (place(root) * fan_out) + 1;
    for (int child = first; child < std::min(first + fan_out, size()); ++child)
      ranks.push_back((child + root) % size());
    return ranks;
  }
  Mailbox& mailbox(int of_rank) { return shared_[static_cast<std::size_t>(of_rank)]; }

  void meet(std::span<const Message> sends, std::span<const Message> receives) {
    Mailbox& own = mailbox(rank());
    own.unfinished = sends.size() + receives.size();
    for (const Message& message : sends) post(rank(), message.peer, message, /*sending=*/true);
    for (const Message& message : receives) post(message.peer, rank(), message, /*sending=*/false);
    std::unique_lock lock(own.mutex);
    own.finished.wait(lock, [&] { return own.unfinished == 0; });
  }

  /// Whichever end comes second copies.
  void post(int from, int to, const Message& message, bool sending) {
    Mailbox& box = mailbox(to);
    std::unique_lock lock(box.mutex);
    auto& others = sending ? box.receives : box.sends;
    const auto found = others.lower_bound(from);
    if (found == others.end() || found->first != from) {
      (sending ? box.sends : box.receives).emplace(from, message);
      return;
    }
    const Message other = others.extract(found).mapped();
    lock.unlock();
    if (other.size != message.size) throw std::logic_error("two messages differ in size");
    std::copy_n(sending ? message.data : other.data, other.size,
                sending ? other.data : message.data);
    for (const int end : {from, to}) {
      const std::scoped_lock its_lock(mailbox(end).mutex);
      if (--mailbox(end).unfinished == 0) mailbox(end).finished.notify_one();
    }
  }

  Shared& shared_;
};

/// Runs `work(shared, rank)` for each rank, and returns when all have.
template <class Work>
void on_thread_ranks(int ranks, Work work) {
  ThreadGroup::Shared shared(static_cast<std::size_t>(ranks));
  std::vector<std::jthread> threads;
  threads.reserve(shared.size());
  for (int rank = 0; rank < ranks; ++rank) threads.emplace_back([&, rank] { work(shared, rank); });
}

}  // namespace relight::bench
