#pragma once

#include <map>
#include <string>

#include "base/file.hpp"
#include "format/layout.hpp"

// Rank 0's part of writing a file: all but the tensors and the ranks' rows.
namespace relight::detail {

/// Bytes by dataset.
using Sections = std::map<std::string, std::string, std::less<>>;

void write_hdf5_metadata(const File& file, const Layout& layout);
/// Throws IoError if it is no longer as `write_hdf5_metadata` left it.
void check_hdf5_metadata(const File& file, const Layout& layout);

/// Writes the sections, the list of all extents and the seal. Does not sync.
void seal_file(const File& file, const Layout& layout, const Sections& sections);

}  // namespace relight::detail
