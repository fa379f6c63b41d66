#pragma once

#include <filesystem>
#include <string>

#include "catalog/lock.hpp"

namespace relight::detail {

/// local-copies.json: which copies on the nodes are part of the run's history. A node that comes
/// back may have others, and nobody could reach it to delete them. A job writes this when it
/// resumes and when it ends, and never for a copy.
struct CopyLease {
  /// The copies that were made under it count. It is empty if none does.
  std::string token{};
  /// So does the copy with this id, which the job has resumed.
  std::string inherited{};
  /// The run's directory on each host. It is empty if the run has never made copies.
  std::filesystem::path directory{};
  /// The inode of the run's shared directory, which tells that from a duplicate of it.
  std::uint64_t home = 0;
  /// The generation and step of the newest checkpoint that the inherited copy was found to follow.
  /// The one that it was made after may have been set aside as damaged.
  std::pair<std::int64_t, std::int64_t> base{-1, 0};

  /// Empty if there is no such file, or it is damaged.
  static CopyLease read(const std::filesystem::path& run);
  void write(DirectoryLock& lock) const;
  /// Makes all copies void, and returns whether any counted.
  static bool revoke(DirectoryLock& lock);

  [[nodiscard]] bool covers(const std::string& its_token, const std::string& id) const {
    return !token.empty() && (its_token == token || id == inherited);
  }
};

}  // namespace relight::detail
