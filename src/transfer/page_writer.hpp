#pragma once

#include <vector>

#include "state/strided.hpp"
#include "store/file.hpp"
#include "transfer/writer.hpp"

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
/// it has of any other page goes to that page's owner: rank 0 if it has metadata, and else one of
/// the `owners` that follows from the offset.
class PageWriter final : public Writer {
 public:
  /// A rank that writes nothing may have no file, unless there are pages.
  PageWriter(Group& group, const File* file, const Paging& paging, std::span<const int> owners)
      : Writer(group, paging.page_bytes > 0), file_(file), paging_(paging), owners_(owners) {}

  void write(std::uint64_t offset, std::string_view bytes) override;

 private:
  void write_here(std::uint64_t offset, std::string_view bytes) const override;
  [[nodiscard]] int owner_of(std::uint64_t offset) const;

  const File* file_;
  const Paging& paging_;
  std::span<const int> owners_;
};

}  // namespace relight::detail
