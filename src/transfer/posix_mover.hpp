#pragma once

#include "comm/group.hpp"
#include "store/file.hpp"
#include "transfer/page_writer.hpp"
#include "transfer/transfer.hpp"

namespace relight::detail {

struct PosixMovers {
  const Aggregators& aggregators;
  /// Of this rank, for reading ahead and for the pieces that it moves in place.
  std::optional<int> threads{};
  /// Whether all ranks are aggregators, and share a host.
  bool all_on_one_host = false;
  Paging paging{};
};

/// Moves each region by its route, with POSIX calls. Aggregators need `file`, and so do all ranks
/// if any region moves in place. Does not sync. Collective.
void move_with_posix(Group& group, const PosixMovers& movers, const File* file, Transfer& transfer);

/// The same for writes that go to `writer`, which is flushed at the end.
void write_through(Group& group, const PosixMovers& movers, Writer& writer, Transfer& transfer);

}  // namespace relight::detail
