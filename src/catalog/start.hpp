#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "catalog/catalog.hpp"

namespace relight::detail {

bool is_file(const Start& start);

/// What the user's `RUN`, `RUN@best` or `FILE` says.
struct Address {
  /// Empty for a file.
  std::filesystem::path run{};
  Start start = Start::latest();

  static Address parse(const std::string& name);
};

/// Whether `file`, which `name` stood for, could not be read because a running job has deleted it
/// since. Attempts count from 1, and are limited.
bool is_worth_finding_again(const std::string& name, const std::filesystem::path& file,
                            int attempt);

/// The live checkpoints that `start` allows, in the order to try. Empty only if the run has never
/// saved; else throws an error that says why there is none.
std::vector<const Checkpoint*> require_candidates(const Catalog& catalog, const Start& start,
                                                  const Ranking& ranking);
/// The first of them by the run's own ranking. Throws IoError if the run has never saved.
const Checkpoint& require_checkpoint(const Catalog& catalog, const Start& start);

/// Throws DamagedError, listing the reasons.
[[noreturn]] void throw_none_loads(const std::filesystem::path& directory,
                                   const std::vector<std::string>& reasons);

}  // namespace relight::detail
