#include "cli/findings.hpp"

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

void verify_row(const FileReader& reader, std::size_t rank, Progress& progress,
                Findings& findings) {
  RankDocument own;
  try {
    own = reader.document(rank);
  } catch (const DamagedError&) {
    findings.damaged.push_back(on_rank("the values and generators", rank));
    return;
  }
  const Extent& row = reader.contents().rows[rank].tensors;
  const RankTensor whole_row{DType::uint8, {static_cast<std::int64_t>(row.size)}};
  const bool intact =
      scan(reader.file(), reader.bytes_of(rank, whole_row), &progress).crc == row.crc;
  for (const auto& [name, tensor] : own.tensors) {
    // A rank's tensors share one checksum, so damage is laid to all of them.
    if (!intact) {
      findings.damaged.push_back(on_rank(name, rank));
    } else if (!scan(reader.file(), reader.bytes_of(rank, tensor), nullptr).finite) {
      findings.not_finite.push_back(on_rank(name, rank));
    }
  }
}

}  // namespace

Findings verify_data(const FileReader& reader) {
  Findings findings;
  const Contents& contents = reader.contents();
  Progress progress("reading " + reader.file().path().filename().native(), reader.file_bytes());
  std::map<std::uint64_t, Scanned> by_offset;
  for (const IndexRow& row : contents.tensors.rows()) {
    if (element_count(row.shape) == 0) continue;
    const auto [known, is_new] = by_offset.try_emplace(row.offset);
    if (is_new) known->second = scan(reader.file(), {row.dtype, row.shape, row.offset}, &progress);
    if (known->second.crc != row.crc) {
      findings.damaged.emplace_back(row.name);
    } else if (!known->second.finite) {
      findings.not_finite.emplace_back(row.name);
    }
  }
  for (std::size_t rank = 0; rank < contents.rows.size(); ++rank)
    verify_row(reader, rank, progress, findings);
  return findings;
}

Findings verify_file(const std::filesystem::path& path, bool with_data) {
  try {
    const detail::FileReader reader(path);
    static_cast<void>(reader.contents());
    return with_data ? verify_data(reader) : Findings();
  } catch (const DamagedError& error) {
    return {{error.what()}, {}};
  }
}

std::string on_rank(const std::string& name, std::size_t rank) {
  return cat(name, " on rank ", rank);
}

}  // namespace relight::cli
