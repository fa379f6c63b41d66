#pragma once

#include "store/store.hpp"

namespace relight::detail {

/// As `Store::open`.
std::unique_ptr<OpenFile> open_posix_file(const std::filesystem::path& path, int flags);

}  // namespace relight::detail
