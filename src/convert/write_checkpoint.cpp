#include <fcntl.h>

#include "base/clock.hpp"
#include "base/crc.hpp"
#include "base/text.hpp"
#include "convert/source.hpp"
#include "format/file_builder.hpp"
#include "format/layout.hpp"
#include "state/dtype.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::convert {
namespace {

using namespace detail;

void sort_and_check_names(std::vector<SourceTensor>& tensors) {
  if (tensors.size() > most_entries)
    throw UsageError(cat("a checkpoint holds at most ", most_entries, " entries"));
  std::ranges::sort(tensors, {}, &SourceTensor::name);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string& name = tensors[i].name;
    if (name.size() > longest_name_bytes)
      throw UsageError(cat("the name ", quote(name.substr(0, 80)), "... is longer than ",
                           longest_name_bytes, " bytes"));
    if (i > 0 && name == tensors[i - 1].name)
      throw UsageError("two tensors would be called " + name);
  }
}

std::vector<std::uint32_t> originals_of(const std::vector<SourceTensor>& tensors) {
  std::map<std::pair<std::string_view, DType>, std::uint32_t> firsts;
  std::vector<std::uint32_t> originals;
  originals.reserve(tensors.size());
  for (std::uint32_t i = 0; i < tensors.size(); ++i) {
    const SourceTensor& tensor = tensors[i];
    originals.push_back(tensor.identity.empty()
                            ? i
                            : firsts.try_emplace({tensor.identity, tensor.dtype}, i).first->second);
  }
  return originals;
}

/// Returns the CRC.
std::uint32_t copy_bytes(const ReadBytes& read, const File& file, std::uint64_t offset, DType dtype,
                         bool& finite) {
  std::uint32_t crc = 0;
  read([&](std::string_view bytes) {
    crc = crc32(bytes, crc);
    finite = finite && all_finite(dtype, bytes);
    file.write_at(offset, bytes);
    file.start_writeback(offset, bytes.size());
    offset += bytes.size();
  });
  return crc;
}

bool is_finite(const RankDocument& document, const File& file, std::uint64_t row_offset) {
  bool finite = true;
  for (const auto& [name, tensor] : document.tensors) {
    const DType dtype = tensor.dtype;
    const std::uint64_t start = row_offset + tensor.offset;
    for_each_block({start, start + byte_count(dtype, tensor.shape)}, block_bytes, [&](Range block) {
      finite = finite && all_finite(dtype, file.read_at(block.begin, block.size()));
    });
  }
  return finite;
}

}  // namespace

void write_checkpoint(Source& source, const std::filesystem::path& temporary) {
  sort_and_check_names(source.tensors);
  const std::vector<std::uint32_t> originals = originals_of(source.tensors);
  Contents& contents = source.rest;
  for (const SourceTensor& tensor : source.tensors)
    contents.tensors.add({tensor.name, tensor.dtype, tensor.shape});
  contents.summary = {contents.summary.step, static_cast<int>(source.ranks.size()), true,
                      unix_time()};

  std::string documents;
  std::uint64_t rank_tensor_bytes = 0;
  for (const SourceRank& rank : source.ranks) {
    const std::string document = rank.document.encode();
    contents.rows.push_back({{documents.size(), document.size(), crc32(document)},
                             {rank_tensor_bytes, rank.tensor_bytes}});
    documents += document;
    rank_tensor_bytes += rank.tensor_bytes;
  }
  FileBuilder builder(contents);
  const Layout layout = lay_out(builder.request(contents.tensors, originals, contents.rows,
                                                RankDocument::has_bulk(documents)));

  File file(temporary, O_RDWR | O_CREAT | O_EXCL);
  static_cast<void>(file.preallocate(layout.file_bytes));
  FileBuilder::begin(file, layout);
  bool finite = true;
  for (std::size_t i = 0; i < source.tensors.size(); ++i) {
    const SourceTensor& tensor = source.tensors[i];
    const std::uint64_t offset = layout.tensor_offsets[i];
    contents.tensors.set_offset(i, offset);
    contents.tensors.set_crc(i, originals[i] == i
                                    ? copy_bytes(tensor.read, file, offset, tensor.dtype, finite)
                                    : contents.tensors[originals[i]].crc);
  }
  file.write_at(layout.datasets.at(dataset::rank_documents).offset, documents);
  for (std::size_t rank = 0; rank < source.ranks.size(); ++rank) {
    Extent& own = contents.rows[rank].tensors;
    const std::uint64_t start = layout.datasets.at(dataset::rank_tensors).offset + own.offset;
    own.crc = copy_bytes(source.ranks[rank].read_tensors, file, start, DType::uint8, finite);
    finite = finite && is_finite(source.ranks[rank].document, file, start);
  }
  // The kinds are not counted, so it ranks as the worst.
  builder.finish(file, layout, contents.tensors, contents.rows,
                 finite ? NonFinite() : NonFinite{INT64_MAX, INT64_MAX});
  file.sync();
  file.close();
}

}  // namespace relight::convert
