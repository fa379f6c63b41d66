#pragma once

#include <filesystem>
#include <functional>

#include "comm/group.hpp"
#include "relight/checkpoint.hpp"

namespace relight::detail {

/// What a Run adds to a save. Only rank 0's matter.
struct SaveExtras {
  /// Null values are left out.
  Value run_summary{};
  Value config{};
  Value provenance{};
  /// Runs on rank 0 when the new file is whole and durable, just before it gets its name.
  std::function<void(bool finite)> before_commit{};
};

SaveReport save_file(Group& group, const std::filesystem::path& path, const State& state,
                     const SaveOptions& options, const SaveExtras& extras = {});

/// Throws UsageError for a path that could not name a file.
void check_file_path(const std::filesystem::path& path);

}  // namespace relight::detail
