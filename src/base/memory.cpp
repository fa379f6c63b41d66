#include "base/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <new>

#include "base/text.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace relight::detail {
namespace {

std::optional<std::int64_t> number_in(const std::filesystem::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return parse_integer(word);
}

/// Slurm sets the limit on a group above the process's own. File pages do not count as used.
std::uint64_t room_in_groups(const std::filesystem::path& root, std::filesystem::path group,
                             const char* limit_file, const char* used_key) {
  std::uint64_t room = UINT64_MAX;
  for (group = group.relative_path();; group = group.parent_path()) {
    if (const auto limit = number_in(root / group / limit_file)) {
      const auto most = static_cast<std::uint64_t>(*limit);
      const std::uint64_t used = number_in_table((root / group / "memory.stat").c_str(), used_key);
      room = std::min(room, most - std::min(most, used));
    }
    if (group.empty()) return room;
  }
}

}  // namespace

char* Pages::reserve(std::size_t bytes) {
  if (bytes <= size_) return data_;
  release();
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  for (const int advice : {MADV_HUGEPAGE, MADV_DONTFORK, MADV_DONTDUMP})
    ::madvise(pages, bytes, advice);
  size_ = bytes;
  return data_ = static_cast<char*>(pages);
}

void Pages::release() {
  if (size_ > 0) ::munmap(data_, size_);
  data_ = nullptr;
  size_ = 0;
}

void stream_copy(char* to, const char* from, std::size_t size) {
  if (size >= 8192) {
    StreamCopier().copy(to, from, size);
  } else {
    std::memcpy(to, from, size);
  }
}

StreamCopier::~StreamCopier() {
#ifdef __SSE2__
  if (has_streamed_) _mm_sfence();
#endif
}

void StreamCopier::copy(char* to, const char* from, std::size_t size) {
  std::size_t done = 0;
#ifdef __SSE2__
  constexpr std::size_t line = 64;
  if (size >= 8 * line) {
    has_streamed_ = true;
    done = -reinterpret_cast<std::uintptr_t>(to) % line;
    std::memcpy(to, from, done);
    for (; done + line <= size; done += line) {
      // The hardware's prefetcher stops at the end of each page.
      __builtin_prefetch(from + std::min(done + 2048, size), 0, 2);
      const auto* source = reinterpret_cast<const __m128i*>(from + done);
      auto* target = reinterpret_cast<__m128i*>(to + done);
      for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
    }
  }
#endif
  std::memcpy(to + done, from + done, size - done);
}

std::uint64_t number_in_table(const char* path, const char* key) {
  std::ifstream table(path);
  for (std::string word; table >> word;) {
    if (word == key && table >> word)
      return static_cast<std::uint64_t>(parse_integer(word).value_or(0));
  }
  return 0;
}

std::uint64_t available_memory_bytes() {
  std::uint64_t room = number_in_table("/proc/meminfo", "MemAvailable:") << 10;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::string group = line.substr(line.rfind(':') + 1);
    if (line.starts_with("0::")) {
      room = std::min(room, room_in_groups("/sys/fs/cgroup", group, "memory.max", "anon"));
    } else if (line.find(":memory:") != std::string::npos) {
      room = std::min(room, room_in_groups("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes",
                                           "total_rss"));
    }
  }
  return room;
}

}  // namespace relight::detail
