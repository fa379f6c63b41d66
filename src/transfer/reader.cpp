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
                                       std::min(threads.value_or(default_depth), greatest_depth))) {
  if (!reads_ahead()) return;
  const FileSystem kind = store_of(file.path())->file_system(file.path());
  if (kind == FileSystem::local || kind == FileSystem::gluster) uncached_ = file.without_cache();
}

Reader::~Reader() {
  for (Fetch& job : fetches_) {
    if (job.thread.joinable()) job.thread.join();
  }
}

void Reader::announce(Range file_range) {
  if (!reads_ahead()) return;
  if (!ranges_.empty() && file_range.begin >= ranges_.back().end &&
      file_range.begin - ranges_.back().end <= largest_gap_bytes &&
      file_range.end - ranges_.back().begin <= window_bytes) {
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

void Reader::fetch(const Fetch& job) const {
  const std::uint64_t begin = page_start(job.range.begin);
  // Without the cache, only whole pages can be read, which leaves out the end of the file.
  const std::uint64_t pages_end = page_start(job.range.end + page_bytes - 1);
  if (uncached_ && pages_end <= file_.size()) {
    uncached_->read_at(begin, job.bytes, pages_end - begin);
  } else {
    file_.read_at(job.range.begin, job.bytes + (job.range.begin - begin), job.range.size());
  }
}

void Reader::start_fetches() {
  // One more, for the range that is being used.
  const std::size_t slots = depth_ + 1;
  for (; fetches_.size() < slots && started_ < ranges_.size(); ++started_) {
    char* slot = slots_.reserve(slots * slot_bytes) + (started_ % slots * slot_bytes);
    Fetch& job = fetches_.emplace_back(Fetch{ranges_[started_], slot});
    job.thread = start_thread([this, &job] {
      try {
        fetch(job);
      } catch (...) {
        job.error = std::current_exception();
      }
    });
  }
}

void Reader::read(Range file_range, char* out) {
  for (start_fetches(); !fetches_.empty(); start_fetches()) {
    Fetch& job = fetches_.front();
    if (job.thread.joinable()) job.thread.join();
    if (job.error) std::rethrow_exception(job.error);
    if (job.range.begin <= file_range.begin && file_range.end <= job.range.end) {
      std::memcpy(out, job.bytes + (file_range.begin - page_start(job.range.begin)),
                  file_range.size());
      return;
    }
    fetches_.pop_front();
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
