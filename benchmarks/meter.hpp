#pragma once

#include <cstdint>

#include "thread_group.hpp"

namespace relight::bench {

/// What a thread has used since its last reading.
struct Usage {
  double cpu_seconds = 0;
  /// The most that it has held from `new` at one time, with what it held before.
  std::int64_t memory_bytes = 0;
  /// Sent and received. A broadcast counts once, and a reduction twice, as for a leaf of MPI's
  /// tree.
  std::uint64_t messages = 0;
  std::uint64_t message_bytes = 0;
};

Usage read_meter();
double thread_cpu_seconds();

/// While it lives, this thread's time and memory are not counted. They may not nest.
class Unmetered {
 public:
  Unmetered();
  ~Unmetered();
  Unmetered(const Unmetered&) = delete;
  Unmetered& operator=(const Unmetered&) = delete;

 private:
  double start_;
};

/// Counts its messages, and not what it takes to pass them between threads.
class MeteredGroup final : public ThreadGroup {
 public:
  using ThreadGroup::ThreadGroup;

  void broadcast_bytes(std::span<char> bytes, int root) override;
  void all_reduce(std::span<std::uint64_t> numbers, Reduction reduction) override;
  void send_receive(std::span<const Message> sends, std::span<const Message> receives) override;
};

}  // namespace relight::bench
