#pragma once

#include "catalog/catalog.hpp"
#include "cli/output.hpp"

namespace relight::cli {

/// Draws each metric by step in text, with the checkpoints that are kept and the restarts.
void add_charts(Result& result, const detail::Catalog& catalog);

}  // namespace relight::cli
