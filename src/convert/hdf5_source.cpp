#include <algorithm>
#include <ranges>
#include <set>

#include "base/crc.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "convert/hdf5_file.hpp"
#include "state/box.hpp"
#include "state/dtype.hpp"
#include "state/json.hpp"
#include "state/names.hpp"

namespace relight::convert {
namespace {

using namespace detail;

/// Someone who adds a dataset by hand may not know that names are escaped.
std::string escaped(std::string_view part) {
  return escape(unescape(part)) == part ? std::string(part) : escape(part);
}

/// The datasets below `group`, with dots between the parts of a key. Without `tracked`, the first
/// part is the tracked name, and all are escaped already.
void add_tensors(const Hdf5File& file, const std::string& group,
                 const std::optional<std::string>& tracked, Source& source) {
  for (const auto& [path, dataset] : file.datasets()) {
    if (!path.starts_with(group)) continue;
    if (!dataset.dtype) {
      source.notes.push_back(
          cat("left out ", quote(path), ", which holds no numbers of a known type"));
      continue;
    }
    std::string key = path.substr(group.size());
    std::string name = tracked ? escape(*tracked) : escaped(tracked_part(key));
    if (const auto rest = tracked ? key : key_part(key)) {
      key = std::string(*rest);
      std::ranges::replace(key, '/', '.');
      name += "/" + (tracked ? escape(key) : escaped(key));
    }
    source.tensors.push_back({name, *dataset.dtype, dataset.shape,
                              file.elements(path, 0, element_count(dataset.shape)),
                              dataset.identity});
  }
  for (const std::string& path : file.links())
    source.notes.push_back(cat("left out ", quote(path), ", which is a soft or external link"));
}

/// The root may have so many of Relight's own.
void note_attributes(const Hdf5File& file, std::uint64_t own, Source& source) {
  std::vector<std::string> paths;
  for (const auto& [path, count] : file.attribute_counts()) {
    if (path != "/" || count > own) paths.push_back(quote(path));
  }
  if (!paths.empty()) source.notes.push_back("left out the attributes of " + list_some(paths));
}

std::string whole(const ReadBytes& read) {
  std::string bytes;
  read([&](std::string_view block) { bytes += block; });
  return bytes;
}

std::uint32_t checksum(const ReadBytes& read) {
  std::uint32_t crc = 0;
  read([&](std::string_view block) { crc = crc32(block, crc); });
  return crc;
}

/// A checkpoint whose seal may be stale. The datasets count, and its old checksums only tell what
/// has changed.
class EditedCheckpoint {
 public:
  EditedCheckpoint(const Hdf5File& file, Source& source) : file_(file), source_(source) {}

  void read() {
    add_tensors(file_, "state/", std::nullopt, source_);
    Contents& rest = source_.rest;
    rest.summary.step = file_.integer(relative(dataset::step));
    note_if_changed(dataset::step, Packer().put(rest.summary.step).take());
    std::string bulk;
    if (const auto found = file_.datasets().find(relative(dataset::bulk));
        found != file_.datasets().end()) {
      const std::uint64_t size = element_count(found->second.shape);
      if (size > most_metadata_bytes) throw DamagedError(cat(dataset::bulk, " is too long"));
      bulk = whole(bytes_of(dataset::bulk, {0, size}));
      note_if_changed(dataset::bulk, bulk);
    }
    rest.values = document(dataset::values, bulk).map();
    rest.entries = EntryLists::from_value(document(dataset::entries));
    if (file_.datasets().contains(relative(dataset::config)))
      rest.config = document(dataset::config);
    if (file_.datasets().contains(relative(dataset::provenance)))
      rest.provenance = document(dataset::provenance);
    read_ranks();
    compare_with_index();
    note_strangers();
    note_attributes(file_, 2, source_);
  }

 private:
  static std::string relative(const char* path) { return path + 1; }

  void note_strangers() {
    using namespace dataset;
    const std::set<std::string> own = {dataset::index, step,           extent_list,  summary,
                                       values,         entries,        config,       provenance,
                                       rank_rows,      rank_documents, rank_tensors, bulk};
    for (const std::string& path : std::views::keys(file_.datasets())) {
      if (!path.starts_with("state/") && !own.contains("/" + path))
        source_.notes.push_back(cat("left out ", quote(path), ", which is not below /state"));
    }
  }

  Value document(const char* path, std::string_view bulk = {}) {
    std::string json = file_.text(relative(path));
    Value parsed = from_json(json, bulk);
    note_if_changed(path, std::move(json));
    return parsed;
  }

  void note_if_changed(const char* path, std::string bytes) {
    const Value* saved = extent_list_.at("sections").find(path);
    if (saved != nullptr && saved->list().size() == 3) {
      const std::uint64_t padded =
          std::min(saved->list()[1].as<std::uint64_t>(), longest_document_bytes);
      bytes.resize(std::max(bytes.size(), padded));
      if (saved->list()[2] == Value(crc32(bytes))) return;
    }
    source_.notes.push_back(cat("changed since it was saved: ", path));
  }

  template <class T>
  [[nodiscard]] std::vector<T> numbers(const char* path, const char* column) const {
    const std::string bytes = file_.column(relative(path), column, h5::element_type(dtype_of<T>()));
    std::vector<T> items;
    for (Unpacker in(bytes); !in.done();) items.push_back(in.get<T>());
    return items;
  }

  [[nodiscard]] ReadBytes bytes_of(const char* path, const Extent& extent) const {
    ReadBytes read = file_.elements(relative(path), extent.offset, extent.size);
    if (file_.datasets().at(relative(path)).dtype != DType::uint8)
      throw DamagedError(cat(path, " does not hold bytes"));
    return read;
  }

  [[nodiscard]] std::vector<Extent> extents(const std::string& part) const {
    const auto offsets = numbers<std::uint64_t>(dataset::rank_rows, (part + "_offset").c_str());
    const auto sizes = numbers<std::uint64_t>(dataset::rank_rows, (part + "_length").c_str());
    const auto crcs = numbers<std::uint32_t>(dataset::rank_rows, (part + "_crc32").c_str());
    std::vector<Extent> all;
    all.reserve(offsets.size());
    for (std::size_t i = 0; i < offsets.size(); ++i) all.push_back({offsets[i], sizes[i], crcs[i]});
    return all;
  }

  void read_ranks() {
    const std::vector<Extent> documents = extents("document");
    const std::vector<Extent> tensors = extents("tensors");
    if (documents.empty()) throw DamagedError("it has no ranks");
    source_.ranks.clear();
    for (std::size_t rank = 0; rank < documents.size(); ++rank) {
      if (documents[rank].size > RankDocument::most_bytes)
        throw DamagedError("a rank's document is too long");
      const std::string json = whole(bytes_of(dataset::rank_documents, documents[rank]));
      const ReadBytes own = bytes_of(dataset::rank_tensors, tensors[rank]);
      source_.ranks.push_back(
          {RankDocument::decode(json, {documents[rank], tensors[rank]}), tensors[rank].size, own});
      if (crc32(json) != documents[rank].crc || checksum(own) != tensors[rank].crc)
        source_.notes.push_back(
            cat("changed since it was saved: what rank ", rank, " has of its own"));
    }
  }

  struct SavedTensor {
    std::optional<DType> dtype;
    Shape shape;
    std::uint32_t crc = 0;
  };

  [[nodiscard]] std::map<std::string, SavedTensor> read_index() const {
    const auto name_bytes =
        std::min(extent_list_.at("index_name_bytes").as<std::uint64_t>(), longest_name_bytes);
    const auto widest =
        std::min<hsize_t>(extent_list_.at("index_dimensions").as<std::uint64_t>(), most_dimensions);
    const auto column = [&](const char* name, hid_t type) {
      return file_.column(relative(dataset::index), name, type);
    };
    const std::string names = column("name", h5::string_type(name_bytes));
    const std::string types = column("type", h5::string_type(IndexWidths::type_bytes));
    const std::string shapes = column(
        "shape", h5::Handle(H5Tarray_create2(H5T_STD_I64LE, 1, &widest), H5Tclose, "make a type"));
    const auto crcs = numbers<std::uint32_t>(dataset::index, "crc32");
    Unpacker name(names);
    Unpacker type(types);
    Unpacker extent(shapes);
    std::map<std::string, SavedTensor> saved;
    for (auto crc = crcs.begin();
         const auto dimensions : numbers<std::uint8_t>(dataset::index, "ndim")) {
      Shape shape(widest);
      std::ranges::generate(shape, [&] { return extent.get<std::int64_t>(); });
      shape.resize(dimensions);
      saved[std::string(name.get_padded(name_bytes))] = {
          dtype_named(type.get_padded(IndexWidths::type_bytes)), std::move(shape), *crc++};
    }
    return saved;
  }

  void compare_with_index() {
    std::map<std::string, SavedTensor> saved = read_index();
    for (SourceTensor& tensor : source_.tensors) {
      const auto row = saved.extract(tensor.name);
      if (!row) {
        source_.notes.push_back(
            cat("added: ", tensor.name, ", a ", describe(tensor.dtype, tensor.shape)));
        continue;
      }
      // HDF5 holds some 8-bit floats as bytes.
      const auto& [dtype, shape, crc] = row.mapped();
      if (tensor.dtype == DType::uint8 && dtype > DType::float8_e5m2)
        tensor.dtype = dtype.value_or(DType::uint8);
      if (dtype != tensor.dtype || shape != tensor.shape || checksum(tensor.read) != crc)
        note_edit("changed since it was saved: ", tensor.name);
    }
    for (const auto& [gone, row] : saved) note_edit("removed: ", gone);
    for (const std::string& differing : std::vector(source_.rest.entries.differing))
      check_differing_value(differing);
  }

  /// The shared copy of a value is that of its lowest holder, unless it was edited.
  void check_differing_value(const std::string& name) {
    for (const SourceRank& rank : source_.ranks) {
      const auto own = rank.document.values.find(name);
      if (own == rank.document.values.end()) continue;
      const auto shared = source_.rest.values.find(name);
      if (shared == source_.rest.values.end() || shared->second != own->second)
        note_edit("changed since it was saved: ", name);
      return;
    }
  }

  /// The ranks' own copies of an entry would hide the edit from a load.
  void note_edit(const char* what, const std::string& name) {
    source_.notes.push_back(what + name);
    if (std::erase(source_.rest.entries.differing, name) == 0) return;
    source_.notes.back() += "; each rank's own copy of it is dropped";
    for (SourceRank& rank : source_.ranks) {
      rank.document.tensors.erase(name);
      rank.document.values.erase(name);
    }
  }

  const Hdf5File& file_;
  Source& source_;
  Value extent_list_ = from_json(file_.text(relative(dataset::extent_list)));
};

}  // namespace

Source read_hdf5(const std::filesystem::path& path, const std::string& tracked) {
  Source source;
  try {
    const auto file = std::make_shared<Hdf5File>(path);
    const auto version = file->root_attribute("format_version");
    // A copy that was made group by group has no attributes.
    if (!file->datasets().contains("meta/entries") ||
        !(version || file->datasets().contains("meta/extents"))) {
      add_tensors(*file, "", tracked, source);
      note_attributes(*file, 0, source);
      source.files.push_back(path);
    } else if (!version || (std::cmp_greater_equal(*version, plain_format_version) &&
                            std::cmp_less_equal(*version, newest_format_version))) {
      EditedCheckpoint(*file, source).read();
    } else {
      throw NewerContent(cat("it has format version ", *version));
    }
  } catch (const Error&) {
    rethrow_with(cat("cannot import ", quote(path)));
  }
  return source;
}

}  // namespace relight::convert
