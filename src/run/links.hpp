#pragma once

#include "run/catalog.hpp"

namespace relight::detail {

/// Points last.h5 and best.h5 at the newest and the best regular checkpoint, or removes them if
/// there is none. Each is replaced atomically: by a hard link, else a symbolic link, else a copy.
void update_links(const Catalog& catalog, const Ranking& ranking);

}  // namespace relight::detail
