#pragma once

#include <array>

#include "comm/group.hpp"
#include "relight/checkpoint.hpp"

namespace relight::detail {

inline constexpr std::uint64_t default_alignment_bytes = 4096;
inline constexpr std::array io_variables = {"RELIGHT_IO", "RELIGHT_ALIGNMENT", "RELIGHT_THREADS",
                                            "RELIGHT_HINTS"};

/// Fills in what the caller left open from rank 0's environment, and checks the result.
/// Collective. Throws UsageError.
void settle_io_options(Group& group, Io& io, IoTuning& tuning, bool in_background = false);

}  // namespace relight::detail
