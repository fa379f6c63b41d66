#include "transfer/reader.hpp"

#include <cstring>

#include "base/worker.hpp"
#include "store/file.hpp"
#include "transfer/plan.hpp"

namespace relight::detail {
namespace {

constexpr std::uint64_t page_bytes = 4096;
/// A slice or an extent, widened to whole pages.
constexpr std::uint64_t slot_bytes = window_bytes + (3 * page_bytes);
/// Reading across a gap this small is cheaper than another call.
constexpr std::uint64_t largest_gap_bytes = 16 << 10;
/// From the cache, less than this takes longer to ask for than to copy twice.
constexpr std::uint64_t small_read_bytes = 8 << 10;
constexpr std::uint64_t joined_small_bytes = 256 << 10;
constexpr int default_depth = 4;
constexpr int greatest_depth = 16;

Range range_of_run(std::int64_t offset, std::uint64_t size) {
  return {static_cast<std::uint64_t>(offset), static_cast<std::uint64_t>(offset) + size};
}

std::uint64_t page_start(std::uint64_t offset) { return offset - (offset % page_bytes); }

}  // namespace

Reader::Reader(const File& file, std::optional<int> threads)
    : file_(file),
      depth_(file.seems_cached() ? 0
                                 : static_cast<std::size_t>(
                                       std::min(threads.value_or(default_depth), greatest_depth))),
      joins_small_reads_(!reads_ahead() && threads.value_or(1) == 1) {
  if (!reads_ahead()) return;
  const FileSystem kind = store_of(file.path())->file_system(file.path());
  if (kind == FileSystem::local || kind == FileSystem::gluster) uncached_ = file.without_cache();
}

Reader::~Reader() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Reader::announce(Range file_range) {
  if (!reads_ahead() && (!joins_small_reads_ || file_range.size() >= small_read_bytes)) return;
  if (!ranges_.empty() && file_range.begin >= ranges_.back().end &&
      file_range.begin - ranges_.back().end <= (reads_ahead() ? largest_gap_bytes : 64) &&
      file_range.end - ranges_.back().begin <=
          (reads_ahead() ? window_bytes : joined_small_bytes)) {
    ranges_.back().end = file_range.end;
  } else {
    ranges_.push_back(file_range);
  }
}

void Reader::announce(const Strided& layout, Range positions) {
  layout.for_each_run(positions, [&](std::int64_t offset, std::uint64_t size) {
    announce(range_of_run(offset, size));
  });
}

void Reader::fetch(Range range, char* bytes) const {
  const std::uint64_t begin = page_start(range.begin);
  // Without the cache, only whole pages can be read, which leaves out the end of the file.
  const std::uint64_t pages_end = page_start(range.end + page_bytes - 1);
  if (uncached_ && pages_end <= file_.size()) {
    uncached_->read_at(begin, bytes, pages_end - begin);
  } else {
    file_.read_at(range.begin, bytes + (range.begin - begin), range.size());
  }
}

char* Reader::bytes_of(std::size_t range) const {
  return bytes_ + (range % slots_.size() * slot_bytes);
}

void Reader::fetch_ranges() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_closing_ || untaken_ < current_ + slots_.size(); });
    if (is_closing_ || untaken_ == ranges_.size()) return;
    Slot done{untaken_++};
    const std::size_t number = untaken_ - 1;
    lock.unlock();
    try {
      fetch(ranges_[number], bytes_of(number));
    } catch (...) {
      done.error = std::current_exception();
    }
    lock.lock();
    slots_[number % slots_.size()] = std::move(done);
    changed_.notify_all();
  }
}

void Reader::start_threads() {
  // One more, for the range that is being used.
  slots_.resize(depth_ + 1);
  bytes_ = pages_.reserve(slots_.size() * slot_bytes);
  threads_.reserve(slots_.size());
  while (threads_.size() < std::min(slots_.size(), ranges_.size()))
    threads_.push_back(start_thread([this] { fetch_ranges(); }));
}

void Reader::read_cached(Range file_range, char* out) {
  const auto is_in = [&](Range range) {
    return range.begin <= file_range.begin && file_range.end <= range.end;
  };
  if (!is_in(joined_) && current_ < ranges_.size() && is_in(ranges_[current_])) {
    const Range next = ranges_[current_++];
    joined_ = {};
    file_.read_at(next.begin, joined_bytes_.reserve(joined_small_bytes), next.size());
    joined_ = next;
  }
  if (joined_.size() > 0 && is_in(joined_)) {
    std::memcpy(out, joined_bytes_.reserve(0) + (file_range.begin - joined_.begin),
                file_range.size());
  } else {
    file_.read_at(file_range.begin, out, file_range.size());
  }
}

void Reader::read(Range file_range, char* out) {
  if (!reads_ahead()) {
    read_cached(file_range, out);
    return;
  }
  if (threads_.empty() && !ranges_.empty()) start_threads();
  while (current_ < ranges_.size()) {
    std::unique_lock lock(mutex_);
    const Slot& slot = slots_[current_ % slots_.size()];
    changed_.wait(lock, [&] { return slot.fetched == current_; });
    if (slot.error) std::rethrow_exception(slot.error);
    const Range fetched = ranges_[current_];
    if (fetched.begin <= file_range.begin && file_range.end <= fetched.end) {
      lock.unlock();
      std::memcpy(out, bytes_of(current_) + (file_range.begin - page_start(fetched.begin)),
                  file_range.size());
      return;
    }
    ++current_;
    changed_.notify_all();
  }
  file_.read_at(file_range.begin, out, file_range.size());
}

void Reader::read(const Strided& layout, Range positions, char* packed) {
  layout.for_each_run(positions, [&](std::int64_t offset, std::uint64_t size) {
    read(range_of_run(offset, size), packed);
    packed += size;
  });
}

}  // namespace relight::detail
