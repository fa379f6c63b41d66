#pragma once

#include "comm/group.hpp"
#include "relight/streams.hpp"

namespace relight::detail {

/// Where part `part` of `total` things starts. Rounding up gives part 0 the first, if there is one.
inline std::size_t share_start(std::size_t total, int part, int parts) {
  const auto count = static_cast<std::size_t>(parts);
  return ((total * static_cast<std::size_t>(part)) + count - 1) / count;
}

inline int first_stream(int streams, int rank, int ranks) {
  return static_cast<int>(share_start(static_cast<std::size_t>(streams), rank, ranks));
}

/// A stream's part of a global batch.
struct StreamSlice {
  int stream;
  std::size_t first;
  std::size_t end;
};

struct StreamsAccess {
  /// This rank's, of a batch of so many samples. None is empty.
  static std::vector<StreamSlice> own_slices(const Streams& streams, std::size_t samples);
  static const std::shared_ptr<Group>& group(const Streams& streams) { return streams.group_; }
  static std::shared_ptr<void>& scratch(Streams& streams) { return streams.scratch_; }
};

}  // namespace relight::detail
