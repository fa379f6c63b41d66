#pragma once

#include <deque>
#include <optional>
#include <thread>
#include <vector>

#include "base/memory.hpp"
#include "state/strided.hpp"
#include "store/file.hpp"

namespace relight::detail {

/// Reads ranges that are known in advance. The kernel reads ahead only for one who reads all of a
/// file, so unless the file is in its cache, threads here fetch the next ranges. On a local disk
/// and on GlusterFS they bypass the cache, since filling it is the slower part there.
class Reader {
 public:
  /// `threads` is how many ranges may be on their way.
  Reader(const File& file, std::optional<int> threads);
  ~Reader();
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  /// If not, `read` may be called from several threads, and for anything.
  [[nodiscard]] bool reads_ahead() const { return depth_ > 0; }

  /// All before the first read, and in the order of the reads.
  void announce(Range file_range);
  void announce(const Strided& layout, Range positions);

  /// A range that was announced, or a part of one.
  void read(Range file_range, char* out);
  void read(const Strided& layout, Range positions, char* packed);

 private:
  struct Fetch {
    Range range;
    char* bytes;
    std::exception_ptr error{};
    std::thread thread{};
  };

  void start_fetches();
  void fetch(const Fetch& job) const;

  const File& file_;
  std::size_t depth_;
  std::optional<File> uncached_;
  std::vector<Range> ranges_;
  std::size_t started_ = 0;
  Pages slots_;
  std::deque<Fetch> fetches_;
};

}  // namespace relight::detail
