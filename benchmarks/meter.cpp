#include "meter.hpp"

#include <malloc.h>

#include <cstdlib>
#include <ctime>
#include <new>
#include <utility>

namespace relight::bench {
namespace {

thread_local Usage usage;
thread_local double last_reading_seconds = 0;
thread_local std::int64_t live_bytes = 0;
thread_local bool is_paused = false;

void count_memory(void* block, std::int64_t sign) {
  if (is_paused) return;
  live_bytes += sign * static_cast<std::int64_t>(::malloc_usable_size(block));
  usage.memory_bytes = std::max(usage.memory_bytes, live_bytes);
}

void count_messages(std::uint64_t messages, std::uint64_t bytes) {
  usage.messages += messages;
  usage.message_bytes += messages * bytes;
}

}  // namespace

double thread_cpu_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) / 1e9);
}

Usage read_meter() {
  const double now = thread_cpu_seconds();
  usage.cpu_seconds += now - std::exchange(last_reading_seconds, now);
  return std::exchange(usage, {.memory_bytes = live_bytes});
}

Unmetered::Unmetered() : start_(thread_cpu_seconds()) { is_paused = true; }

Unmetered::~Unmetered() {
  is_paused = false;
  usage.cpu_seconds -= thread_cpu_seconds() - start_;
}

void MeteredGroup::broadcast_bytes(std::span<char> bytes, int root) {
  count_messages(1, bytes.size());
  const Unmetered unmetered;
  ThreadGroup::broadcast_bytes(bytes, root);
}

void MeteredGroup::all_reduce(std::span<std::uint64_t> numbers, Reduction reduction) {
  count_messages(2, numbers.size_bytes());
  const Unmetered unmetered;
  ThreadGroup::all_reduce(numbers, reduction);
}

void MeteredGroup::send_receive(std::span<const Message> sends, std::span<const Message> receives) {
  if (sends.empty() && receives.empty()) return;
  for (const auto& messages : {sends, receives}) {
    for (const Message& message : messages) count_messages(1, message.size);
  }
  const Unmetered unmetered;
  ThreadGroup::send_receive(sends, receives);
}

}  // namespace relight::bench

void* operator new(std::size_t bytes) {
  void* block = std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  relight::bench::count_memory(block, 1);
  return block;
}

void operator delete(void* block) noexcept {
  relight::bench::count_memory(block, -1);
  std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }
