#include "format/file_builder.hpp"

#include "base/clock.hpp"
#include "base/crc.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "relight/error.hpp"
#include "state/json.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// Fills the whole dataset, because HDF5's readers read all of it.
Extent write_section(const File& file, const Layout& layout, const std::string& path,
                     std::string_view bytes) {
  Extent extent = layout.datasets.at(path);
  if (bytes.size() > extent.size) throw IoError(cat(path, " has outgrown its room in the file"));
  // A small section takes one write, and a large one no copy.
  const std::string_view head = bytes.size() < (1 << 20) ? "" : bytes;
  std::string rest(bytes.substr(head.size()));
  rest.resize(extent.size - head.size());
  if (!head.empty()) file.write_at(extent.offset, head);
  file.write_at(extent.offset + head.size(), rest);
  extent.crc = crc32(rest, crc32(head));
  return extent;
}

Extent write_index(const File& file, const Layout& layout, const Index& tensors) {
  Extent extent = layout.datasets.at(dataset::index);
  const std::size_t row_bytes = tensors.widths().row_bytes();
  Packer block;
  for_each_block({0, tensors.size()}, (4 << 20) / row_bytes, [&](Range rows) {
    block.clear();
    for (std::size_t i = rows.begin; i < rows.end; ++i) tensors[i].encode(tensors.widths(), block);
    file.write_at(extent.offset + (rows.begin * row_bytes), block.bytes());
    extent.crc = crc32(block.bytes(), extent.crc);
  });
  return extent;
}

Value to_value(const Extent& extent) { return Value::List{extent.offset, extent.size, extent.crc}; }

}  // namespace

FileBuilder::FileBuilder(const Contents& contents)
    : summary_(contents.summary),
      sections_{{dataset::entries, to_json(contents.entries.to_value())},
                {dataset::summary, to_json(summary_.to_value())}} {
  Document values = Document::of(contents.values, "the replicated values");
  sections_[dataset::values] = std::move(values.json);
  if (!values.bulk.empty()) sections_[dataset::bulk] = std::move(values.bulk);
  if (!contents.config.is_null()) sections_[dataset::config] = to_json(contents.config);
  if (!contents.provenance.is_null()) sections_[dataset::provenance] = to_json(contents.provenance);
}

LayoutRequest FileBuilder::request(const Index& tensors, std::span<const std::uint32_t> originals,
                                   std::span<const RankRow> rows, bool rows_have_bulk) const {
  LayoutRequest request{tensors, originals, summary_.world_size};
  if (rows_have_bulk || sections_.contains(dataset::bulk))
    request.format_version = bulk_format_version;
  for (const RankRow& row : rows) {
    request.needs[dataset::rank_documents] += row.document.size;
    request.needs[dataset::rank_tensors] += row.tensors.size;
  }
  for (const auto& [path, bytes] : sections_) request.needs[path] = bytes.size();
  // The summary is written again when the data is known, and may be a little longer then.
  request.needs[dataset::summary] += 128;
  return request;
}

std::vector<Range> FileBuilder::ranges_written(const Layout& layout) {
  // The seal is in the user block.
  std::vector<Range> ranges = {{0, layout.alignment_bytes}};
  const auto add = [&](const Extent& extent) {
    if (extent.size > 0) ranges.push_back({extent.offset, extent.offset + extent.size});
  };
  for (const Layout::Block& block : layout.hdf5_metadata) add(block.extent);
  for (const auto& [path, extent] : layout.datasets) {
    if (path != dataset::rank_documents && path != dataset::rank_tensors) add(extent);
  }
  std::ranges::sort(ranges, {}, &Range::begin);
  return ranges;
}

void FileBuilder::begin(const File& file, const Layout& layout) {
  for (const Layout::Block& block : layout.hdf5_metadata) {
    file.write_at(block.extent.offset, block.bytes);
  }
}

void FileBuilder::check_structure(const File& file, const Layout& layout) {
  bool intact = file.size() == layout.file_bytes;
  for (const Layout::Block& block : layout.hdf5_metadata) {
    intact = intact && file.read_at(block.extent.offset, block.extent.size) == block.bytes;
  }
  if (!intact) throw IoError(cat("the structure of ", quote(file.path()), " changed under MPI-IO"));
}

void FileBuilder::finish(const File& file, const Layout& layout, const Index& tensors,
                         std::span<const RankRow> rows, NonFinite non_finite) {
  summary_.finite = !non_finite.any();
  summary_.counted = non_finite;
  summary_.saved_at = unix_time();
  sections_[dataset::summary] = to_json(summary_.to_value());
  sections_[dataset::step] = Packer().put(summary_.step).take();
  sections_[dataset::rank_rows] = encode_rank_rows(rows);

  Seal seal{.file_bytes = layout.file_bytes, .format_version = layout.format_version};
  Value::Map section_extents = {{dataset::index, to_value(write_index(file, layout, tensors))}};
  for (const auto& [path, bytes] : sections_) {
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
                 {"index_name_bytes", tensors.widths().name_bytes},
                 {"index_dimensions", tensors.widths().dimensions},
                 {"rank_documents_offset", layout.datasets.at(dataset::rank_documents).offset},
                 {"rank_tensors_offset", layout.datasets.at(dataset::rank_tensors).offset}};
  seal.extent_list = write_section(file, layout, dataset::extent_list, to_json(list));
  file.write_at(0, seal.encode());
}

}  // namespace relight::detail
