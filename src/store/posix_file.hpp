#pragma once

#include <cerrno>

#include "store/store.hpp"

namespace relight::detail {

/// A client that has the name in its cache calls a file stale when another has deleted it.
inline bool is_absence(int error) { return error == ENOENT || error == ESTALE; }

/// As `Store::open`.
std::unique_ptr<OpenFile> open_posix_file(const std::filesystem::path& path, int flags);

}  // namespace relight::detail
