#pragma once

#include <array>

#include "comm/group.hpp"
#include "relight/checkpoint.hpp"
#include "store/file.hpp"
#include "transfer/transfer.hpp"

namespace relight::detail {

inline constexpr std::uint64_t default_alignment_bytes = 4096;
inline constexpr std::array io_variables = {"RELIGHT_IO", "RELIGHT_ALIGNMENT", "RELIGHT_THREADS",
                                            "RELIGHT_HINTS"};

/// Fills in what the caller left open from rank 0's environment, and checks the result.
/// Collective. Throws UsageError.
void settle_io_options(Group& group, Io& io, IoTuning& tuning, bool in_background = false);

/// What `Io::automatic` decides by.
struct Site {
  bool one_host = true;
  /// As rank 0 sees it.
  FileSystem file_system = FileSystem::local;
  /// The largest of any host's.
  std::uint64_t page_bytes = 4096;
};

/// The mode to try first. If some rank then does not see the file, `gather` takes over.
Io choose_io(const Site& site, Direction direction, std::uint64_t file_bytes);

/// The size of the aligned parts of a file that only one host may write to. Zero for no limit.
std::uint64_t exclusive_bytes(const Site& site);

/// Whether a rank that does not see a new file may yet come to see it.
bool may_see_late(const Site& site);

}  // namespace relight::detail
