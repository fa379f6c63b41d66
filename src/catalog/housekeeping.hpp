#pragma once

#include <filesystem>
#include <vector>

#include "catalog/catalog.hpp"
#include "catalog/lock.hpp"

namespace relight::detail {

/// Nothing if it is absent, dangling or damaged.
std::optional<Checkpoint> read_link(const std::filesystem::path& link);

/// Points last.h5 and best.h5 at the newest and the best regular checkpoint, or removes them if
/// there is none. Each is replaced atomically: by a hard link, else a symbolic link, else a copy.
void update_links(DirectoryLock& lock, const Catalog& catalog, const Ranking& ranking);

}  // namespace relight::detail

// All that moves or deletes a run's files. Each step confirms the lock first. After a kill at any
// point, the next call finishes the work. Each change goes into the events.
namespace relight::detail {

using Paths = std::vector<std::filesystem::path>;

/// Moves a file into damaged/ or abandoned/, under a name that is free there.
void set_aside(DirectoryLock& lock, const Catalog& catalog, const std::filesystem::path& path,
               const char* side, std::string_view reason);
/// Like `set_aside`, for a file that a commit is about to replace. Where it can, it leaves the
/// file in place as well, so that a failed commit changes nothing.
void set_aside_before_commit(DirectoryLock& lock, const Catalog& catalog,
                             const std::filesystem::path& path, const char* side,
                             std::string_view reason);

/// Brings the links up to date, and then moves superseded checkpoints to abandoned/.
void tidy(DirectoryLock& lock, Catalog& catalog, const Ranking& ranking);

/// What the policy lets go.
std::vector<const Checkpoint*> expendable(const Catalog& catalog, const Policy& policy);
/// Deletes those, and returns the ones that were not pinned just in time.
Paths apply_retention(DirectoryLock& lock, Catalog& catalog, const Policy& policy);

/// Moves everything after `target` to abandoned/. Returns what was moved.
Paths roll_back(DirectoryLock& lock, Catalog& catalog, const Checkpoint& target);

/// What dead jobs left behind. Without an exclusive lock, only what has lain there for a day.
Paths stale_temporaries(const Catalog& catalog, bool exclusive);
/// This run's files in damaged/ or abandoned/, but for pinned ones.
Paths own_files_in(const Catalog& catalog, const char* side);
void delete_files(DirectoryLock& lock, const Catalog& catalog, const Paths& paths,
                  std::string_view reason);

}  // namespace relight::detail
