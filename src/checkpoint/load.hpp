#pragma once

#include <filesystem>

#include "checkpoint/open_checkpoint.hpp"
#include "relight/checkpoint.hpp"

namespace relight::detail {

struct Loaded {
  LoadReport report;
  Summary summary;
  Value config;
};

/// `overwritten` names this rank's tensors that earlier, failed loads have written to. This load
/// is refused unless it replaces them all, and adds its own before it reads.
Loaded load_file(Group& group, const std::filesystem::path& path, const State& state,
                 const LoadOptions& given, TextSet& overwritten,
                 const Elsewhere* elsewhere = nullptr);

}  // namespace relight::detail
