#pragma once

#include <mutex>
#include <vector>

#include "comm/agreement.hpp"
#include "state/strided.hpp"
#include "store/file.hpp"

namespace relight::detail {

/// How several hosts divide a file between them.
struct Paging {
  /// Zero if all ranks share one cache, and so may write anywhere.
  std::uint64_t page_bytes = 0;
  /// What rank 0 writes before and after the transfer. Ascending, and apart from each other.
  std::vector<Range> metadata{};
};

/// Writes to a file so that each page has one writing host. An NFS client, for one, writes back
/// whole pages, and would undo what another host has put into the same page.
///
/// The pages that a write fills go straight to the file, since no other write has bytes there. What
/// it has of any other page goes to that page's owner: rank 0 if it has metadata, and else a rank
/// that follows from the offset.
class PageWriter {
 public:
  /// A rank that writes nothing may have no file, unless there are pages.
  PageWriter(Group& group, const File* file, const Paging& paging);

  /// Local, and safe from several threads.
  void write(std::uint64_t offset, std::string_view bytes);
  /// Whether so many bytes wait for their owners that it is time to `flush`.
  [[nodiscard]] bool is_full() const;

  // Collective. A failure goes into `outcome`.
  /// Takes the waiting bytes to their owners, which write them.
  void flush(Outcome& outcome);
  void flush_if_any_is_full(Outcome& outcome);

 private:
  void write_now(std::uint64_t offset, std::string_view bytes) const;
  void send_to_owner(std::uint64_t offset, std::string_view bytes);
  [[nodiscard]] std::size_t owner_of(std::uint64_t offset) const;
  void write_received(std::span<const std::string_view> messages) const;

  Group& group_;
  const File* file_;
  const Paging& paging_;
  mutable std::mutex mutex_;
  /// By owner.
  std::vector<Packer> waiting_;
  std::uint64_t waiting_bytes_ = 0;
  Buffer received_;
};

}  // namespace relight::detail
