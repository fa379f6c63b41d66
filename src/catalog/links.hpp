#pragma once

#include "catalog/catalog.hpp"

namespace relight::detail {

/// Nothing if it is absent, dangling or damaged.
std::optional<Checkpoint> read_link(const std::filesystem::path& link);

/// Points last.h5 and best.h5 at the newest and the best regular checkpoint, or removes them if
/// there is none. Each is replaced atomically: by a hard link, else a symbolic link, else a copy.
void update_links(const Catalog& catalog, const Ranking& ranking);

}  // namespace relight::detail
