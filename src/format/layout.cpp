#include "format/layout.hpp"

#include <algorithm>
#include <set>

#include "base/crc.hpp"
#include "base/hash.hpp"
#include "format/sparse_image.hpp"
#include "state/limits.hpp"
#include "state/names.hpp"

namespace relight::detail {
namespace {

using h5::check;
using h5::Handle;

std::uint64_t room_for(std::string_view path, std::uint64_t bytes) {
  const std::uint64_t most = path == dataset::rank_tensors ? 16 << 20 : (1 << 20) + (bytes / 64);
  const std::uint64_t room = bytes + std::clamp<std::uint64_t>(bytes / 4, 1024, most);
  // Else a document could outgrow its limit while the layout still serves.
  return bytes <= longest_document_bytes ? std::min(room, longest_document_bytes) : room;
}

/// Smaller tensors lie back to back, so that many of them make one write.
std::uint64_t least_aligned_bytes(const LayoutRequest& request) {
  return std::max<std::uint64_t>(request.alignment_bytes, 256 << 10);
}

/// Roughly.
std::uint64_t hdf5_metadata_bytes(const LayoutRequest& request) {
  const Index& tensors = request.tensors;
  return (16 << 10) + (tensors.size() * (200 + (16 * tensors.widths().dimensions))) +
         (2 * tensors.total_name_bytes());
}

void check_metadata_size(const Layout& layout, std::uint64_t hdf5_bytes,
                         const LayoutRequest& request) {
  std::uint64_t bytes =
      hdf5_bytes + (request.tensors.widths().row_bytes() * request.tensors.size()) +
      (RankRow::row_bytes * static_cast<std::uint64_t>(request.world_size)) + sizeof(std::int64_t);
  for (const auto& [path, room] : layout.room) bytes += path.starts_with("/ranks/") ? 0 : room;
  if (bytes <= most_metadata_bytes) return;
  throw UsageError(cat("the names and values would take ", format_bytes(bytes),
                       " of metadata, and the limit is ", format_bytes(most_metadata_bytes)));
}

/// A compound type without padding.
Handle table_type(std::initializer_list<std::pair<const char*, hid_t>> columns) {
  std::size_t offset = 0;
  for (const auto& [name, type] : columns) offset += H5Tget_size(type);
  Handle table = h5::compound_type(std::exchange(offset, 0));
  for (const auto& [name, type] : columns) {
    check(H5Tinsert(table, name, offset, type), "add a column");
    offset += H5Tget_size(type);
  }
  return table;
}

Handle index_type(const IndexWidths& widths) {
  const hsize_t dimensions = widths.dimensions;
  const Handle shape(H5Tarray_create2(H5T_STD_I64LE, 1, &dimensions), H5Tclose, "create a type");
  return table_type({{"name", h5::string_type(widths.name_bytes)},
                     {"type", h5::string_type(IndexWidths::type_bytes)},
                     {"ndim", H5T_STD_U8LE},
                     {"shape", shape},
                     {"offset", H5T_STD_U64LE},
                     {"nbytes", H5T_STD_U64LE},
                     {"crc32", H5T_STD_U32LE}});
}

Handle rank_row_type() {
  return table_type({{"document_offset", H5T_STD_U64LE},
                     {"document_length", H5T_STD_U64LE},
                     {"document_crc32", H5T_STD_U32LE},
                     {"tensors_offset", H5T_STD_U64LE},
                     {"tensors_length", H5T_STD_U64LE},
                     {"tensors_crc32", H5T_STD_U32LE}});
}

/// Creates groups and unfilled datasets in a sparse image.
class Builder {
 public:
  Builder(SparseImage& image, const LayoutRequest& request) {
    const Handle creation = timeless(H5P_FILE_CREATE);
    check(H5Pset_userblock(creation, request.alignment_bytes), "reserve the user block");
    const Handle access = h5::property_list(H5P_FILE_ACCESS);
    image.attach(access);
    check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110), "set the version");
    check(H5Pset_alignment(access, least_aligned_bytes(request), request.alignment_bytes), "align");
    // So that it lies in one piece at the front.
    check(H5Pset_meta_block_size(access, hdf5_metadata_bytes(request)),
          "reserve room for metadata");

    check(H5Pset_char_encoding(link_list_, H5T_CSET_UTF8), "choose UTF-8");
    check(H5Pset_alloc_time(dataset_list_, H5D_ALLOC_TIME_EARLY), "allocate early");
    check(H5Pset_fill_time(dataset_list_, H5D_FILL_TIME_NEVER), "turn filling off");
    check(H5Pset_dset_no_attrs_hint(dataset_list_, true), "leave no room for attributes");
    file_ = Handle(H5Fcreate(unique_token().c_str(), H5F_ACC_TRUNC, creation, access), H5Fclose,
                   "lay out a file");
  }

  void add_attribute(const char* name, std::int64_t value) const {
    Handle attribute(
        H5Acreate2(file_, name, H5T_STD_I64LE, h5::dataspace({}), H5P_DEFAULT, H5P_DEFAULT),
        H5Aclose, "create an attribute");
    check(H5Awrite(attribute, H5T_NATIVE_INT64, &value), "write an attribute");
    attribute.close();
  }

  void add_group(const std::string& path) const {
    Handle(H5Gcreate2(file_, path.c_str(), link_list_, group_list_, H5P_DEFAULT), H5Gclose,
           "create " + path)
        .close();
  }

  Extent add_dataset(const std::string& path, hid_t type, const Shape& shape) {
    if (space_shape_ != shape) space_ = h5::dataspace(space_shape_.emplace(shape));
    Handle dataset(
        H5Dcreate2(file_, path.c_str(), type, space_, link_list_, dataset_list_, H5P_DEFAULT),
        H5Dclose, "create " + path);
    Extent extent{.size = element_count(shape) * H5Tget_size(type)};
    if (extent.size > 0) {
      extent.offset = H5Dget_offset(dataset);
      if (extent.offset == HADDR_UNDEF) h5::fail("place " + path);
      data_offsets_.push_back(extent.offset);
    }
    dataset.close();
    return extent;
  }

  void add_alias(const std::string& path, const std::string& original) const {
    check(H5Lcreate_hard(file_, original.c_str(), file_, path.c_str(), link_list_, H5P_DEFAULT),
          "link " + path);
  }

  /// Closes the file and returns what HDF5 wrote, in as few blocks as the data allows.
  std::vector<Layout::Block> finish(const SparseImage& image) {
    file_.close();
    std::vector<Range> written = image.written();
    std::ranges::sort(written, {}, &Range::begin);
    std::ranges::sort(data_offsets_);
    std::vector<Range> merged;
    for (const Range& range : written) {
      if (!merged.empty() && range.begin <= merged.back().end + (64 << 10) &&
          std::ranges::lower_bound(data_offsets_, merged.back().begin) ==
              std::ranges::lower_bound(data_offsets_, range.begin)) {
        merged.back().end = std::max(merged.back().end, range.end);
      } else {
        merged.push_back(range);
      }
    }
    std::vector<Layout::Block> blocks;
    for (const Range& range : merged) {
      std::string bytes(range.size(), '\0');
      image.read(range, bytes.data());
      blocks.push_back({{range.begin, range.size(), crc32(bytes)}, std::move(bytes)});
    }
    return blocks;
  }

 private:
  static Handle timeless(hid_t list_class) {
    Handle list = h5::property_list(list_class);
    check(H5Pset_obj_track_times(list, false), "turn time stamps off");
    return list;
  }

  Handle link_list_ = h5::property_list(H5P_LINK_CREATE);
  Handle group_list_ = timeless(H5P_GROUP_CREATE);
  Handle dataset_list_ = timeless(H5P_DATASET_CREATE);
  Handle file_;
  /// The last dataset's.
  std::optional<Shape> space_shape_;
  Handle space_;
  std::vector<std::uint64_t> data_offsets_;
};

void add_bookkeeping(Builder& builder, const LayoutRequest& request, Layout& layout) {
  const auto add = [&](const std::string& path, hid_t type, const Shape& shape) {
    layout.datasets[path] = builder.add_dataset(path, type, shape);
  };
  builder.add_attribute("format_version", request.format_version);
  builder.add_attribute("world_size", request.world_size);
  builder.add_group("/meta");
  builder.add_group("/ranks");
  add(dataset::step, H5T_STD_I64LE, {});
  add(dataset::index, index_type(request.tensors.widths()),
      {static_cast<std::int64_t>(request.tensors.size())});
  add(dataset::rank_rows, rank_row_type(), {request.world_size});
  for (const auto& [path, room] : layout.room) {
    if (path.starts_with("/meta/")) {
      add(path, h5::string_type(room), {});
    } else {
      add(path, H5T_STD_U8LE, {static_cast<std::int64_t>(room)});
    }
  }
}

void add_tensors(Builder& builder, const LayoutRequest& request, Layout& layout) {
  builder.add_group("/state");
  std::set<std::string_view> groups;
  for (const IndexRow& row : request.tensors.rows()) {
    if (key_part(row.name) && groups.insert(tracked_part(row.name)).second) {
      builder.add_group(dataset::of_tensor(tracked_part(row.name)));
    }
  }
  std::map<DType, Handle> types;
  layout.tensor_offsets.resize(request.tensors.size());
  for (const bool large : {false, true}) {
    for (std::size_t i = 0; i < request.tensors.size(); ++i) {
      const IndexRow row = request.tensors[i];
      if ((byte_count(row.dtype, row.shape) >= least_aligned_bytes(request)) != large) continue;
      const std::string path = dataset::of_tensor(row.name);
      const std::size_t original = request.originals[i];
      if (original == i) {
        if (!types.contains(row.dtype)) types.emplace(row.dtype, h5::element_type(row.dtype));
        layout.tensor_offsets[i] = builder.add_dataset(path, types.at(row.dtype), row.shape).offset;
      } else {
        builder.add_alias(path, dataset::of_tensor(request.tensors[original].name));
        layout.tensor_offsets[i] = layout.tensor_offsets[original];
      }
    }
  }
}

}  // namespace

bool Layout::serves(const LayoutRequest& request) const {
  const auto fits = [&](const auto& need) {
    const auto found = room.find(need.first);
    return found != room.end() && need.second <= found->second &&
           found->second <= 2 * room_for(need.first, need.second);
  };
  // The extent list is the one dataset with room that no request names.
  return request.alignment_bytes == alignment_bytes && request.format_version == format_version &&
         request.needs.size() + 1 == room.size() && std::ranges::all_of(request.needs, fits);
}

Layout lay_out(const LayoutRequest& request) {
  for (const auto& [path, bytes] : request.needs) {
    if (path.starts_with("/meta/")) check_document_size(path, bytes);
  }
  const h5::QuietErrors quiet;
  // The extent list names the blocks of metadata, whose number is known only afterwards.
  constexpr std::uint64_t bytes_per_item = 96;
  for (std::uint64_t blocks = 16;;) {
    Layout layout{.alignment_bytes = request.alignment_bytes,
                  .format_version = request.format_version};
    for (const auto& [path, bytes] : request.needs) layout.room[path] = room_for(path, bytes);
    layout.room[dataset::extent_list] = (blocks + request.needs.size() + 8) * bytes_per_item;

    check_metadata_size(layout, hdf5_metadata_bytes(request), request);
    SparseImage image;
    Builder builder(image, request);
    add_bookkeeping(builder, request, layout);
    add_tensors(builder, request, layout);
    layout.hdf5_metadata = builder.finish(image);
    layout.file_bytes = image.size();
    std::uint64_t hdf5_bytes = 0;
    for (const Layout::Block& block : layout.hdf5_metadata) hdf5_bytes += block.extent.size;
    check_metadata_size(layout, hdf5_bytes, request);
    if (layout.hdf5_metadata.size() <= blocks) return layout;
    blocks = 2 * layout.hdf5_metadata.size();
  }
}

}  // namespace relight::detail
