#include "format/sealing.hpp"

#include "base/crc.hpp"
#include "base/text.hpp"
#include "relight/error.hpp"
#include "state/json.hpp"

namespace relight::detail {
namespace {

/// Fills the whole dataset, because HDF5's readers read all of it.
Extent write_section(const File& file, const Layout& layout, const std::string& path,
                     std::string bytes) {
  Extent extent = layout.datasets.at(path);
  if (bytes.size() > extent.size) throw IoError(cat(path, " has outgrown its room in the file"));
  bytes.resize(extent.size);
  file.write_at(extent.offset, bytes);
  extent.crc = crc32(bytes);
  return extent;
}

Value to_value(const Extent& extent) { return Value::List{extent.offset, extent.size, extent.crc}; }

}  // namespace

void write_hdf5_metadata(const File& file, const Layout& layout) {
  for (const Layout::Block& block : layout.hdf5_metadata) {
    file.write_at(block.extent.offset, block.bytes);
  }
}

void check_hdf5_metadata(const File& file, const Layout& layout) {
  bool intact = file.size() == layout.file_bytes;
  for (const Layout::Block& block : layout.hdf5_metadata) {
    intact = intact && file.read_at(block.extent.offset, block.extent.size) == block.bytes;
  }
  if (!intact) throw IoError(cat("the structure of ", quote(file.path()), " changed under MPI-IO"));
}

void seal_file(const File& file, const Layout& layout, const Sections& sections) {
  Seal seal{.file_bytes = layout.file_bytes};
  Value::Map section_extents;
  for (const auto& [path, bytes] : sections) {
    const Extent extent = write_section(file, layout, path, bytes);
    section_extents[path] = to_value(extent);
    if (path == dataset::summary) seal.summary = extent;
  }
  Value::List hdf5_extents;
  for (const Layout::Block& block : layout.hdf5_metadata) {
    hdf5_extents.push_back(to_value(block.extent));
  }
  const Value list =
      Value::Map{{"hdf5", std::move(hdf5_extents)},
                 {"sections", std::move(section_extents)},
                 {"index_name_bytes", layout.index_widths.name_bytes},
                 {"index_dimensions", layout.index_widths.dimensions},
                 {"rank_documents_offset", layout.datasets.at(dataset::rank_documents).offset},
                 {"rank_tensors_offset", layout.datasets.at(dataset::rank_tensors).offset}};
  seal.extent_list = write_section(file, layout, dataset::extent_list, to_json(list));
  file.write_at(0, seal.encode());
}

}  // namespace relight::detail
