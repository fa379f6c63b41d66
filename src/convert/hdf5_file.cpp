#include "convert/hdf5_file.hpp"

#include <cmath>

#include "base/text.hpp"
#include "state/limits.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::convert {
namespace {

using namespace detail;
using h5::check;
using h5::Handle;

#if H5_VERSION_GE(1, 12, 0)
using ObjectInfo = H5O_info2_t;
std::string identity_of(const ObjectInfo& info) {
  return {reinterpret_cast<const char*>(&info.token), sizeof info.token};
}
herr_t describe_object(hid_t file, const char* path, ObjectInfo& info) {
  return H5Oget_info_by_name3(file, path, &info, H5O_INFO_BASIC | H5O_INFO_NUM_ATTRS, H5P_DEFAULT);
}
#else
using ObjectInfo = H5O_info_t;
std::string identity_of(const ObjectInfo& info) { return std::to_string(info.addr); }
herr_t describe_object(hid_t file, const char* path, ObjectInfo& info) {
  return H5Oget_info_by_name2(file, path, &info, H5O_INFO_BASIC | H5O_INFO_NUM_ATTRS, H5P_DEFAULT);
}
#endif

/// In little-endian order, so that types which differ only in that compare equal.
Handle comparable(hid_t type) {
  Handle copy = h5::copy_type(type);
  if (H5Tget_class(type) != H5T_ENUM) H5Tset_order(copy, H5T_ORDER_LE);
  return copy;
}

std::optional<DType> dtype_of_type(hid_t type) {
  const Handle given = comparable(type);
  // uint8 comes before the types that are stored as it.
  for (int number = 0; number <= static_cast<int>(DType::float8_e5m2); ++number) {
    if (H5Tequal(given, h5::element_type(static_cast<DType>(number))) > 0)
      return static_cast<DType>(number);
  }
  return std::nullopt;
}

void require_filters(hid_t creation, const std::string& path) {
  for (int number = 0; number < H5Pget_nfilters(creation); ++number) {
    std::array<char, 64> name{};
    const H5Z_filter_t filter =
        H5Pget_filter2(creation, static_cast<unsigned>(number), nullptr, nullptr, nullptr,
                       name.size() - 1, name.data(), nullptr);
    if (H5Zfilter_avail(filter) > 0) continue;
    throw IncompatibleError(cat(quote(path), " needs the filter ", quote(std::string(name.data())),
                                " (", filter,
                                "), which this HDF5 lacks; use gzip, or set HDF5_PLUGIN_PATH"));
  }
}

/// Reading in row-major order comes back to the chunks of a row again and again.
std::size_t row_of_chunks_bytes(hid_t creation, DType dtype, const Shape& shape) {
  constexpr double most_bytes = 4e9;
  std::array<hsize_t, H5S_MAX_RANK> chunk{};
  check(H5Pget_chunk(creation, H5S_MAX_RANK, chunk.data()), "read a chunk's shape");
  auto bytes = static_cast<double>(element_bytes(dtype));
  bool is_inner = false;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    const auto extent = static_cast<double>(std::max<hsize_t>(chunk.at(d), 1));
    bytes *= is_inner ? std::ceil(static_cast<double>(shape[d]) / extent) * extent : extent;
    is_inner = is_inner || extent > 1;
  }
  return static_cast<std::size_t>(std::min(bytes, most_bytes));
}

}  // namespace

bool is_hdf5(const std::filesystem::path& path) {
  const h5::QuietErrors quiet;
#if H5_VERSION_GE(1, 12, 0)
  return std::filesystem::is_regular_file(path) && H5Fis_accessible(path.c_str(), H5P_DEFAULT) > 0;
#else
  return std::filesystem::is_regular_file(path) && H5Fis_hdf5(path.c_str()) > 0;
#endif
}

Hdf5File::Hdf5File(const std::filesystem::path& path)
    : file_(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT), H5Fclose, "open the file") {
  ObjectInfo root{};
  check(describe_object(file_, "/", root), "read the root");
  if (root.num_attrs > 0) attribute_counts_["/"] = root.num_attrs;
  std::vector<std::string> ancestors = {identity_of(root)};
  add_group("", ancestors);
}

void Hdf5File::add_group(const std::string& path, std::vector<std::string>& ancestors) {
  using Links = std::vector<std::pair<std::string, bool>>;
  Links links;
  const auto note = [](hid_t /*group*/, const char* name, const H5L_info_t* link,
                       void* all) -> herr_t {
    static_cast<Links*>(all)->emplace_back(name, link->type == H5L_TYPE_HARD);
    return static_cast<Links*>(all)->size() > most_entries ? 1 : 0;
  };
  check(H5Literate_by_name(file_, ("/" + path).c_str(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr,
                           note, &links, H5P_DEFAULT),
        "list /" + path);
  links_seen_ += links.size();
  name_bytes_ += links.size() * path.size();
  if (links_seen_ > most_entries || name_bytes_ > longest_document_bytes ||
      std::ssize(ancestors) > deepest_value)
    throw IncompatibleError("it has more datasets, or deeper groups, than a checkpoint may");
  for (const auto& [name, is_hard] : links) {
    // HDF5 never writes such a name, and would follow it like a path.
    if (name.find('/') != std::string::npos) throw DamagedError("a name has a slash in it");
    if (path.size() + name.size() > 2 * longest_name_bytes)
      throw IncompatibleError("a name is longer than the limit");
    hdf5_has_progressed = true;
    if (!is_hard) {
      links_.push_back(path + name);
      continue;
    }
    ObjectInfo info{};
    check(describe_object(file_, (path + name).c_str(), info), cat("read /", path, name));
    if (info.num_attrs > 0) attribute_counts_[path + name] = info.num_attrs;
    if (info.type == H5O_TYPE_DATASET) add_dataset(path + name, identity_of(info));
    if (info.type != H5O_TYPE_GROUP || std::ranges::count(ancestors, identity_of(info)) > 0)
      continue;
    ancestors.push_back(identity_of(info));
    add_group(path + name + "/", ancestors);
    ancestors.pop_back();
  }
}

void Hdf5File::add_dataset(const std::string& path, std::string identity) {
  const std::string action = "read /" + path;
  const Handle dataset(H5Dopen2(file_, path.c_str(), H5P_DEFAULT), H5Dclose, action);
  const Handle creation(H5Dget_create_plist(dataset), H5Pclose, action);
  if (H5Pget_layout(creation) == H5D_VIRTUAL || H5Pget_external_count(creation) != 0)
    throw IncompatibleError(
        cat("the data of ", quote(path), " lies in other files; h5repack can copy it in"));
  const Handle space(H5Dget_space(dataset), H5Sclose, action);
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int dimensions = check(H5Sget_simple_extent_dims(space, extents.data(), nullptr), action);
  Dataset found{std::nullopt, {extents.begin(), extents.begin() + dimensions}, std::move(identity)};
  check_shape(found.shape);
  if (H5Sget_simple_extent_type(space) != H5S_NULL)
    found.dtype = dtype_of_type(Handle(H5Dget_type(dataset), H5Tclose, action));
  if (found.dtype && check(H5Pget_nfilters(creation), action) > 0) {
    require_filters(creation, path);
    found.cache_bytes = row_of_chunks_bytes(creation, *found.dtype, found.shape);
  }
  datasets_.emplace(path, std::move(found));
}

const Hdf5File::Dataset& Hdf5File::find(const std::string& path) const {
  const auto found = datasets_.find(path);
  if (found == datasets_.end()) throw DamagedError(cat("/", path, " is missing"));
  return found->second;
}

Handle Hdf5File::open(const std::string& path) const {
  constexpr std::size_t prime_slots = 10'007;
  const Handle access = h5::property_list(H5P_DATASET_ACCESS);
  if (const std::size_t bytes = find(path).cache_bytes)
    check(H5Pset_chunk_cache(access, prime_slots, bytes, 1), "open /" + path);
  return {H5Dopen2(file_, path.c_str(), access), H5Dclose, "open /" + path};
}

std::optional<std::int64_t> Hdf5File::root_attribute(const char* name) const {
  if (check(H5Aexists(file_, name), "read the root") == 0) return std::nullopt;
  const Handle attribute(H5Aopen(file_, name, H5P_DEFAULT), H5Aclose, "open an attribute");
  const Handle space(H5Aget_space(attribute), H5Sclose, "open an attribute");
  std::int64_t number = 0;
  if (H5Sget_simple_extent_npoints(space) != 1 || H5Aread(attribute, H5T_NATIVE_INT64, &number) < 0)
    return std::nullopt;
  return number;
}

ReadBytes Hdf5File::elements(const std::string& path, std::uint64_t first,
                             std::uint64_t count) const {
  const Dataset& found = find(path);
  if (!found.dtype || !Extent{first, count}.ends_by(element_count(found.shape)))
    throw DamagedError(cat("/", path, " does not hold the numbers that it should"));
  return [self = shared_from_this(), path, first, count, dtype = *found.dtype,
          shape = found.shape](const TakeBytes& take) {
    const std::string action = "read /" + path;
    const Handle dataset = self->open(path);
    const Handle space(H5Dget_space(dataset), H5Sclose, action);
    Buffer buffer;
    for_each_block({first, first + count}, block_bytes / element_bytes(dtype), [&](Range block) {
      for (const Box& box : boxes_of_range(shape, block.begin, block.size())) {
        const std::vector<hsize_t> start(box.offset.begin(), box.offset.end());
        const std::vector<hsize_t> extent(box.extent.begin(), box.extent.end());
        if (!shape.empty())
          check(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, extent.data(),
                                    nullptr),
                action);
        const std::uint64_t size = byte_count(dtype, box.extent);
        // HDF5 leaves alone what was never written.
        char* bytes = static_cast<char*>(std::memset(buffer.reserve(size), 0, size));
        check(H5Dread(dataset, h5::element_type(dtype), h5::dataspace(box.extent), space,
                      H5P_DEFAULT, bytes),
              action);
        hdf5_has_progressed = true;
        take({bytes, size});
      }
    });
  };
}

std::int64_t Hdf5File::integer(const std::string& path) const {
  if (!find(path).dtype || element_count(find(path).shape) != 1)
    throw DamagedError(cat("/", path, " is not one number"));
  std::int64_t number = 0;
  check(H5Dread(open(path), H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, &number),
        "read /" + path);
  return number;
}

std::string Hdf5File::text(const std::string& path) const {
  const std::string action = "read /" + path;
  const Handle dataset = open(path);
  const Handle type(H5Dget_type(dataset), H5Tclose, action);
  if (!find(path).shape.empty() || H5Tget_class(type) != H5T_STRING ||
      H5Tget_size(type) > longest_document_bytes)
    throw DamagedError(cat("/", path, " is not one string"));
  if (check(H5Tis_variable_str(type), action) > 0) {
    char* given = nullptr;
    check(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<void*>(&given)),
          action);
    const std::unique_ptr<char, herr_t (*)(void*)> owned(given, H5free_memory);
    return owned ? owned.get() : "";
  }
  std::string padded(H5Tget_size(type), '\0');
  check(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, padded.data()), action);
  return padded.substr(0, padded.find('\0'));
}

std::string Hdf5File::column(const std::string& path, const char* name, hid_t type) const {
  const std::string action = cat("read the column ", name, " of /", path);
  const std::uint64_t rows = element_count(find(path).shape);
  const Handle dataset = open(path);
  const Handle table(H5Dget_type(dataset), H5Tclose, action);
  check(H5Tget_member_index(table, name), action);
  if (rows > most_entries) throw IncompatibleError(cat("/", path, " has more rows than the limit"));
  const Handle one_column = h5::compound_type(H5Tget_size(type));
  check(H5Tinsert(one_column, name, 0, type), action);
  std::string bytes(rows * H5Tget_size(type), '\0');
  if (rows > 0)
    check(H5Dread(dataset, one_column, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()), action);
  return bytes;
}

}  // namespace relight::convert
