#pragma once

#include "checkpoint/load_sink.hpp"

namespace relight::detail {

/// Puts the ranks' plans together and says what the load will do. Collective. Throws
/// IncompatibleError on every rank if the options do not allow it.
LoadReport check_load(Group& group, const std::filesystem::path& path, const Contents& contents,
                      const StoredEntries& entries, const LoadPlan& plan,
                      const Exclusions& exclusions, const LoadOptions& options);

}  // namespace relight::detail
