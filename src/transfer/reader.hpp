#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/memory.hpp"
#include "state/strided.hpp"
#include "store/file.hpp"

namespace relight::detail {

/// Reads ranges that are known in advance. The kernel reads ahead only for one who reads all of a
/// file, so unless the file is in its cache, threads here fetch the next ranges. On a local disk
/// and on GlusterFS they bypass the cache, since filling it is the slower part there. From the
/// cache, small neighbors are read in one call.
class Reader {
 public:
  /// `threads` is how many ranges may be on their way.
  Reader(const File& file, std::optional<int> threads);
  ~Reader();
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  /// If not, `read` may be called for anything, and from as many threads as were given.
  [[nodiscard]] bool reads_ahead() const { return depth_ > 0; }

  /// All before the first read, and in the order of the reads.
  void announce(Range file_range);
  void announce(const Strided& layout, Range positions);

  /// A range that was announced, or a part of one.
  void read(Range file_range, char* out);
  void read(const Strided& layout, Range positions, char* packed);

 private:
  /// Range number i is fetched into slot i modulo their number.
  struct Slot {
    /// Of the range that it has, or has failed to get.
    std::optional<std::size_t> fetched{};
    std::exception_ptr error{};
  };

  void read_cached(Range file_range, char* out);
  void start_threads();
  void fetch_ranges();
  void fetch(Range range, char* bytes) const;
  [[nodiscard]] char* bytes_of(std::size_t range) const;

  const File& file_;
  std::size_t depth_;
  bool joins_small_reads_;
  std::optional<File> uncached_;
  std::vector<Range> ranges_;
  Range joined_{};
  Buffer joined_bytes_;
  Pages pages_;
  char* bytes_ = nullptr;
  std::vector<std::thread> threads_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Slot> slots_;
  /// The range that is being used, and the first that no thread has taken.
  std::size_t current_ = 0;
  std::size_t untaken_ = 0;
  bool is_closing_ = false;
};

}  // namespace relight::detail
