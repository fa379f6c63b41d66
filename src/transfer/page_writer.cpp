#include "transfer/page_writer.hpp"

#include <algorithm>
#include <map>

#include "base/crc.hpp"
#include "base/text.hpp"
#include "transfer/plan.hpp"

namespace relight::detail {
namespace {

constexpr std::uint64_t most_waiting_bytes = 32 << 20;
/// Less than this is worth joining with its neighbors.
constexpr std::uint64_t large_write_bytes = 256 << 10;

}  // namespace

PageWriter::PageWriter(Group& group, const File* file, const Paging& paging)
    : group_(group),
      file_(file),
      paging_(paging),
      waiting_(paging.page_bytes > 0 ? static_cast<std::size_t>(group.size()) : 0) {}

void PageWriter::write(std::uint64_t offset, std::string_view bytes) {
  const std::uint64_t page = paging_.page_bytes;
  if (page == 0) {
    write_now(offset, bytes);
    return;
  }
  const std::uint64_t head = std::min<std::uint64_t>((page - (offset % page)) % page, bytes.size());
  const std::uint64_t whole = (bytes.size() - head) / page * page;
  send_to_owner(offset, bytes.substr(0, head));
  write_now(offset + head, bytes.substr(head, whole));
  send_to_owner(offset + head + whole, bytes.substr(head + whole));
}

void PageWriter::write_now(std::uint64_t offset, std::string_view bytes) const {
  if (bytes.empty()) return;
  file_->write_at(offset, bytes);
  file_->start_writeback(offset, bytes.size());
}

void PageWriter::send_to_owner(std::uint64_t offset, std::string_view bytes) {
  if (bytes.empty()) return;
  const std::size_t owner = owner_of(offset);
  if (std::cmp_equal(owner, group_.rank()) && bytes.size() >= large_write_bytes) {
    write_now(offset, bytes);
    return;
  }
  const std::scoped_lock lock(mutex_);
  waiting_[owner].put(offset).put(bytes);
  waiting_bytes_ += bytes.size();
}

std::size_t PageWriter::owner_of(std::uint64_t offset) const {
  const std::uint64_t first = offset - (offset % paging_.page_bytes);
  const auto next = std::ranges::upper_bound(paging_.metadata, first, {}, &Range::end);
  if (next != paging_.metadata.end() && next->begin < first + paging_.page_bytes) return 0;
  const std::uint64_t window = offset / std::max(window_bytes, paging_.page_bytes);
  // The second term keeps shards that lie a whole turn apart from meeting at one owner.
  return (window + (window / waiting_.size())) % waiting_.size();
}

bool PageWriter::is_full() const {
  const std::scoped_lock lock(mutex_);
  return waiting_bytes_ >= most_waiting_bytes;
}

void PageWriter::flush_if_any_is_full(Outcome& outcome) {
  if (paging_.page_bytes > 0 && group_.any(is_full())) flush(outcome);
}

void PageWriter::flush(Outcome& outcome) {
  if (paging_.page_bytes == 0) return;
  std::vector<std::string_view> outgoing(waiting_.size());
  outcome.attempt([&] {
    for (std::size_t owner = 0; owner < waiting_.size(); ++owner) {
      Packer& message = waiting_[owner];
      // The file's checksums were taken from the sender's bytes.
      if (!message.bytes().empty()) outgoing[owner] = message.put(crc32(message.bytes())).bytes();
    }
  });
  const std::vector<std::string_view> incoming = group_.exchange(outgoing, received_);
  outcome.attempt([&] { write_received(incoming); });
  for (Packer& message : waiting_) message = {};
  waiting_bytes_ = 0;
}

void PageWriter::write_received(std::span<const std::string_view> messages) const {
  std::map<std::uint64_t, std::string_view> by_offset;
  for (std::size_t sender = 0; sender < messages.size(); ++sender) {
    const std::string_view message = messages[sender];
    if (message.empty()) continue;
    const std::string_view body = message.substr(0, message.size() - sizeof(std::uint32_t));
    if (Unpacker(message.substr(body.size())).get<std::uint32_t>() != crc32(body))
      throw IoError(cat("bytes from rank ", sender, " changed on their way"));
    for (Unpacker in(body); !in.done();) {
      const auto offset = in.get<std::uint64_t>();
      by_offset[offset] = in.get_text();
    }
  }

  std::uint64_t first = 0;
  std::string joined;
  for (const auto& [offset, bytes] : by_offset) {
    if (bytes.size() >= large_write_bytes) {
      write_now(offset, bytes);
      continue;
    }
    if (offset != first + joined.size() || joined.size() >= window_bytes)
      write_now(std::exchange(first, offset), std::exchange(joined, {}));
    joined += bytes;
  }
  write_now(first, joined);
}

}  // namespace relight::detail
