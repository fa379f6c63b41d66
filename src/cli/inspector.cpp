#include "cli/inspector.hpp"

#include <map>

#include "base/crc.hpp"
#include "base/text.hpp"
#include "state/dtype.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::cli {
namespace {

using namespace detail;

struct Scanned {
  std::uint32_t crc = 0;
  bool finite = true;
};

Scanned scan(const File& file, const StoredBytes& tensor, Progress* progress) {
  Scanned result;
  Buffer buffer;
  const Range range{tensor.offset, tensor.offset + byte_count(tensor.dtype, tensor.shape)};
  for_each_block(range, inspection_block_bytes, [&](Range block) {
    char* bytes = buffer.reserve(block.size());
    file.read_at(block.begin, bytes, block.size());
    result.crc = crc32({bytes, block.size()}, result.crc);
    result.finite = result.finite && all_finite(tensor.dtype, {bytes, block.size()});
    if (progress != nullptr) progress->add(block.size());
  });
  return result;
}

}  // namespace

Inspector::Inspector(const std::filesystem::path& path)
    : file_(path),
      contents_(Contents::parse(path, file_.seal().file_bytes, file_.read_sections())) {}

RankDocument Inspector::document(std::size_t rank) const {
  Extent extent = contents_.rows[rank].document;
  extent.offset += contents_.rank_documents_offset;
  RankDocument document;
  parse_or_damaged(file().path(), [&] {
    document = RankDocument::decode(file_.read_checked(extent, on_rank("the document", rank)),
                                    contents_.rows[rank]);
  });
  return document;
}

StoredBytes Inspector::bytes_of(std::size_t rank, const RankTensor& tensor) const {
  return {tensor.dtype, tensor.shape,
          contents_.rank_tensors_offset + contents_.rows[rank].tensors.offset + tensor.offset};
}

Findings Inspector::verify() const {
  Findings findings;
  Progress progress("reading " + file().path().filename().native(), file_bytes());
  std::map<std::uint64_t, Scanned> by_offset;
  for (const IndexRow& row : contents_.tensors) {
    if (element_count(row.shape) == 0) continue;
    const auto [known, is_new] = by_offset.try_emplace(row.offset);
    if (is_new) known->second = scan(file(), {row.dtype, row.shape, row.offset}, &progress);
    if (known->second.crc != row.crc) {
      findings.damaged.push_back(row.name);
    } else if (!known->second.finite) {
      findings.not_finite.push_back(row.name);
    }
  }
  for (std::size_t rank = 0; rank < contents_.rows.size(); ++rank)
    verify_row(rank, progress, findings);
  return findings;
}

void Inspector::verify_row(std::size_t rank, Progress& progress, Findings& findings) const {
  RankDocument own;
  try {
    own = document(rank);
  } catch (const DamagedError&) {
    findings.damaged.push_back(on_rank("the values and generators", rank));
    return;
  }
  const Extent& row = contents_.rows[rank].tensors;
  const RankTensor whole_row{DType::uint8, {static_cast<std::int64_t>(row.size)}};
  const bool intact = scan(file(), bytes_of(rank, whole_row), &progress).crc == row.crc;
  for (const auto& [name, tensor] : own.tensors) {
    // A rank's tensors share one checksum, so damage is laid to all of them.
    if (!intact) {
      findings.damaged.push_back(on_rank(name, rank));
    } else if (!scan(file(), bytes_of(rank, tensor), nullptr).finite) {
      findings.not_finite.push_back(on_rank(name, rank));
    }
  }
}

Findings verify_file(const std::filesystem::path& path, bool with_data) {
  try {
    const Inspector inspector(path);
    return with_data ? inspector.verify() : Findings();
  } catch (const DamagedError& error) {
    return {{error.what()}, {}};
  }
}

std::string on_rank(const std::string& name, std::size_t rank) {
  return cat(name, " on rank ", rank);
}

}  // namespace relight::cli
