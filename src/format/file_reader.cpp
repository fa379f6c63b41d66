#include "format/file_reader.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/crc.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "state/box.hpp"
#include "state/json.hpp"
#include "state/limits.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

Value parse_padded(std::string_view json, std::string_view bulk = {}) {
  return from_json(json.substr(0, json.find('\0')), bulk);
}

Extent to_extent(const Value& value) {
  const Value::List& fields = value.list();
  if (fields.size() != 3) throw_not_a("an offset, a length and a checksum", value);
  return {fields[0].as<std::uint64_t>(), fields[1].as<std::uint64_t>(),
          fields[2].as<std::uint32_t>()};
}

void check_total_size(const Value& extent_list, std::uint64_t bytes) {
  const auto add = [&](const Value& extent) {
    bytes += std::min(to_extent(extent).size, most_metadata_bytes + 1);
    if (bytes > most_metadata_bytes) throw NewerContent("it has more metadata than the limit");
  };
  for (const Value& extent : extent_list.at("hdf5").list()) add(extent);
  for (const auto& [path, extent] : extent_list.at("sections").map()) add(extent);
}

std::string_view section(const SectionViews& sections, const char* path) {
  const auto found = sections.find(path);
  if (found == sections.end()) throw DamagedError(cat(path, " is missing"));
  return found->second;
}

Value optional_document(const SectionViews& sections, const char* path) {
  return sections.contains(path) ? parse_padded(section(sections, path)) : Value();
}

void check_names(const Contents& contents) {
  if (contents.entry_count() > most_entries)
    throw NewerContent("it has more entries than the limit");
  const auto check = [&](std::string_view name, bool is_new) {
    if (name.size() > longest_name_bytes) throw NewerContent("a name is longer than the limit");
    if (name.empty() || !(is_printable_ascii(name) || printable(name) == name) || !is_new) {
      throw DamagedError(cat("the name ", quote(name), " is malformed or there twice"));
    }
  };
  for (const IndexRow& row : contents.tensors.rows()) check(row.name, true);
  TextSet others;
  const auto add = [&](std::string_view name) {
    check(name, !contents.tensors.find(name) && others.insert(name).is_new);
  };
  for (const auto& [name, value] : contents.values) add(name);
  for (const std::string& name : contents.entries.per_rank) add(name);
}

/// Data must lie within the file, and may overlap only where it is one tensor under two names.
void check_extents(const Contents& contents, std::uint64_t file_bytes) {
  struct Placed {
    Extent extent;
    /// Only a tensor has one. The index gives all of one type and shape the same.
    const Shape* form;
  };
  std::vector<Placed> all;
  all.reserve(contents.tensors.size() + (2 * contents.rows.size()));
  const auto add = [&](std::uint64_t base, Extent extent, const Shape* form) {
    if (base > file_bytes || !extent.ends_by(file_bytes - base)) {
      throw DamagedError("the index points outside the file");
    }
    extent.offset += base;
    if (extent.size > 0) all.push_back({extent, form});
  };
  for (const IndexRow& row : contents.tensors.rows()) {
    add(0, {row.offset, byte_count(row.dtype, row.shape), row.crc}, &row.shape);
  }
  for (const RankRow& row : contents.rows) {
    add(contents.rank_documents_offset, row.document, nullptr);
    add(contents.rank_tensors_offset, row.tensors, nullptr);
  }
  std::ranges::sort(all, {}, [](const Placed& placed) { return placed.extent.offset; });
  const auto collide = [](const Placed& a, const Placed& b) {
    const bool aliases = a.form != nullptr && a.form == b.form &&
                         a.extent.offset == b.extent.offset && a.extent.crc == b.extent.crc;
    return !aliases && !a.extent.ends_by(b.extent.offset);
  };
  if (std::ranges::adjacent_find(all, collide) != all.end()) {
    throw DamagedError("the index gives two entries the same bytes");
  }
}

}  // namespace

std::uint32_t crc_in_file(const File& file, const Extent& extent) {
  constexpr std::uint64_t block_bytes = 4 << 20;
  Buffer buffer;
  std::uint32_t crc = 0;
  for_each_block({extent.offset, extent.offset + extent.size}, block_bytes, [&](Range block) {
    char* bytes = buffer.reserve(block.size());
    file.read_at(block.begin, bytes, block.size());
    crc = crc32({bytes, block.size()}, crc);
  });
  return crc;
}

void throw_damaged(const std::filesystem::path& path, std::string_view reason) {
  throw DamagedError(cat(quote(path), " is modified or damaged: ", reason));
}

void parse_or_damaged(const std::filesystem::path& path, const std::function<void()>& parse) {
  try {
    parse();
  } catch (const IoError&) {
    throw;
  } catch (const NewerContent&) {
    rethrow_with(cat("cannot read ", quote(path)));
  } catch (const Error& error) {
    throw_damaged(path, error.what());
  }
}

Value Summary::to_value() const {
  Value::Map fields = {{"step", step},
                       {"world_size", world_size},
                       {"finite", finite},
                       {"saved_at", saved_at},
                       {"run", run}};
  if (counted.any() && counted.nan != INT64_MAX)
    fields.insert({{"nan", counted.nan}, {"infinite", counted.infinite}});
  return fields;
}

Summary Summary::from_value(const Value& value) {
  Summary summary{value.at("step").integer(), value.at("world_size").as<int>(),
                  value.at("finite").boolean(), value.at("saved_at").real(), value.at("run")};
  if (const Value* nan = value.find("nan"))
    summary.counted = {nan->integer(), value.at("infinite").integer()};
  return summary;
}

// O_NONBLOCK does nothing to a regular file, and keeps a named pipe from hanging the job.
FileReader::FileReader(File file) : file_(std::move(file)) {
  const std::filesystem::path& path = file_.path();
  const std::uint64_t size = file_.size();
  try {
    const auto read_seal = [&] {
      seal_as_read_ = file_.read_at(0, std::min<std::uint64_t>(size, seal_bytes));
      seal_ = Seal::decode(seal_as_read_);
    };
    try {
      read_seal();
    } catch (const DamagedError&) {
      read_seal();  // as in `read_checked`
    }
  } catch (const DamagedError& error) {
    throw_damaged(path, error.what());
  } catch (const IncompatibleError&) {
    rethrow_with(cat("cannot read ", quote(path)));
  }
  if (size != seal_.file_bytes) {
    throw_damaged(path, cat("it has ", size, " bytes and was written with ", seal_.file_bytes));
  }
}

std::string FileReader::read_checked(const Extent& extent, std::string_view what) const {
  if (!extent.ends_by(seal_.file_bytes)) throw DamagedError(cat(what, " lies outside the file"));
  std::string bytes = file_.read_at(extent.offset, extent.size);
  // One bad read must not cost a run a good checkpoint.
  if (crc32(bytes) != extent.crc) bytes = file_.read_at(extent.offset, extent.size);
  if (crc32(bytes) != extent.crc) throw DamagedError(cat(what, " does not match its checksum"));
  return bytes;
}

void FileReader::verify(const Extent& extent, std::string_view what) const {
  if (!extent.ends_by(seal_.file_bytes)) throw DamagedError(cat(what, " lies outside the file"));
  if (crc_in_file(file_, extent) != extent.crc && crc_in_file(file_, extent) != extent.crc)
    throw DamagedError(cat(what, " does not match its checksum"));
}

std::string FileReader::read_document(const Extent& extent, std::string_view what) const {
  if (extent.size > longest_document_bytes && extent.ends_by(seal_.file_bytes))
    throw NewerContent(cat(what, " is longer than the limit"));
  return read_checked(extent, what);
}

Summary FileReader::read_summary() const {
  Summary summary;
  parse_or_damaged(file_.path(), [&] {
    summary = Summary::from_value(parse_padded(read_document(seal_.summary, dataset::summary)));
  });
  return summary;
}

Sections FileReader::read_sections() const {
  Sections sections;
  parse_or_damaged(file_.path(), [&] {
    sections[dataset::extent_list] = read_document(seal_.extent_list, dataset::extent_list);
    const Value list = parse_padded(sections[dataset::extent_list]);
    check_total_size(list, seal_.extent_list.size);
    for (const Value& extent : list.at("hdf5").list()) {
      verify(to_extent(extent), "HDF5's metadata");
    }
    for (const auto& [path, fields] : list.at("sections").map()) {
      const Extent extent = to_extent(fields);
      sections.emplace(path, path.starts_with("/meta/") ? read_document(extent, printable(path))
                                                        : read_checked(extent, printable(path)));
    }
  });
  return sections;
}

const Contents& FileReader::contents() const {
  if (!contents_) {
    const Sections sections = read_sections();
    contents_ = Contents::parse(file_.path(), seal_.file_bytes, {sections.begin(), sections.end()});
  }
  return *contents_;
}

RankDocument FileReader::document(std::size_t rank) const {
  const RankRow& row = contents().rows[rank];
  Extent extent = row.document;
  extent.offset += contents().rank_documents_offset;
  RankDocument document;
  parse_or_damaged(file_.path(), [&] {
    document = RankDocument::decode(read_checked(extent, cat("the document on rank ", rank)), row);
  });
  return document;
}

StoredBytes FileReader::bytes_of(std::size_t rank, const RankTensor& tensor) const {
  return {tensor.dtype, tensor.shape,
          contents().rank_tensors_offset + contents().rows[rank].tensors.offset + tensor.offset};
}

Contents Contents::parse(const std::filesystem::path& path, std::uint64_t file_bytes,
                         const SectionViews& sections) {
  Contents contents;
  parse_or_damaged(path, [&] {
    contents = parse_all_but_index(sections);
    contents.tensors.reserve(sections.at(dataset::index).size(), contents.index_widths);
    contents.tensors.decode(sections.at(dataset::index), contents.index_widths);
    contents.check(file_bytes);
  });
  return contents;
}

Contents Contents::parse_all_but_index(const SectionViews& sections) {
  Contents contents;
  const Value list = parse_padded(section(sections, dataset::extent_list));
  contents.index_widths = {list.at("index_name_bytes").as<std::size_t>(),
                           list.at("index_dimensions").as<std::size_t>()};
  contents.summary = Summary::from_value(parse_padded(section(sections, dataset::summary)));
  section(sections, dataset::index);  // must be there
  const std::string_view bulk = sections.contains(dataset::bulk) ? sections.at(dataset::bulk) : "";
  contents.values = std::move(parse_padded(section(sections, dataset::values), bulk).map());
  contents.entries = EntryLists::from_value(parse_padded(section(sections, dataset::entries)));
  contents.rows = decode_rank_rows(section(sections, dataset::rank_rows));
  contents.rank_documents_offset = list.at("rank_documents_offset").as<std::uint64_t>();
  contents.rank_tensors_offset = list.at("rank_tensors_offset").as<std::uint64_t>();
  contents.config = optional_document(sections, dataset::config);
  contents.provenance = optional_document(sections, dataset::provenance);
  return contents;
}

void Contents::check(std::uint64_t file_bytes) const {
  if (rows.empty() || std::cmp_not_equal(rows.size(), summary.world_size))
    throw DamagedError("the rows of the ranks do not match the world size");
  check_names(*this);
  check_extents(*this, file_bytes);
}

}  // namespace relight::detail
