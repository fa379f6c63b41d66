#include "transfer/page_writer.hpp"

#include <algorithm>

#include "transfer/plan.hpp"

namespace relight::detail {

void PageWriter::write(std::uint64_t offset, std::string_view bytes) {
  const std::uint64_t page = paging_.page_bytes;
  if (page == 0) {
    write_here(offset, bytes);
    return;
  }
  const std::uint64_t head = std::min<std::uint64_t>((page - (offset % page)) % page, bytes.size());
  const std::uint64_t whole = (bytes.size() - head) / page * page;
  forward(owner_of(offset), offset, bytes.substr(0, head));
  write_here(offset + head, bytes.substr(head, whole));
  forward(owner_of(offset + head + whole), offset + head + whole, bytes.substr(head + whole));
}

void PageWriter::write_here(std::uint64_t offset, std::string_view bytes) const {
  if (bytes.empty()) return;
  file_->write_at(offset, bytes);
  file_->start_writeback(offset, bytes.size());
}

int PageWriter::owner_of(std::uint64_t offset) const {
  const std::uint64_t first = offset - (offset % paging_.page_bytes);
  const auto next = std::ranges::upper_bound(paging_.metadata, first, {}, &Range::end);
  if (next != paging_.metadata.end() && next->begin < first + paging_.page_bytes) return 0;
  const std::uint64_t window = offset / std::max(window_bytes, paging_.page_bytes);
  // The second term keeps shards that lie a whole turn apart from meeting at one owner.
  return owners_[(window + (window / owners_.size())) % owners_.size()];
}

}  // namespace relight::detail
