#include "relight/checkpoint_file.hpp"

#include <mutex>
#include <set>

#include "base/crc.hpp"
#include "base/text.hpp"
#include "catalog/start.hpp"
#include "checkpoint/check_mode.hpp"
#include "state/declared.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"

namespace relight {
namespace detail {

struct PlacedTensor {
  StoredBytes bytes;
  /// What the checksum covers: the tensor, or all of its rank's.
  Extent checked;
};

namespace {

/// Small enough to be in the processor's cache when its checksum is taken.
constexpr std::uint64_t block_bytes = 512 << 10;

FileReader open_by_name(const std::string& name) {
  for (int attempt = 1;; ++attempt) {
    const std::filesystem::path path = find_checkpoint(name);
    try {
      return FileReader(path_to_load(path));
    } catch (const IoError&) {
      if (!is_worth_finding_again(name, path, attempt)) throw;
    }
  }
}

/// Fills `box` from `layout`, and returns the checksum of its bytes.
std::uint32_t read_box(const File& file, const Strided& layout, const TensorView& box) {
  const TensorBytes memory(box);
  Buffer staging;
  Buffer span;
  std::uint32_t crc = 0;
  for_each_block({0, memory.size()}, block_bytes, [&](Range block) {
    memory.fill(block, staging, [&](char* packed) {
      if (layout.contiguous() || layout.run_bytes() >= 4096) {
        char* next = packed;
        layout.for_each_run(block, [&](std::int64_t offset, std::uint64_t size) {
          file.read_at(static_cast<std::uint64_t>(offset), std::exchange(next, next + size), size);
        });
      } else {
        // Short runs, such as a column's, are read with the bytes between them.
        for (std::uint64_t at = block.begin; at < block.end;) {
          const auto first = static_cast<std::uint64_t>(layout.offset_at(at));
          const std::uint64_t end = std::min(block.end, layout.position_at(first + (64 << 10)));
          const auto size = static_cast<std::uint64_t>(layout.offset_at(end - 1)) + 1 - first;
          char* bytes = span.reserve(size);
          file.read_at(first, bytes, size);
          layout.gather({at, end}, bytes, packed + (at - block.begin), first);
          at = end;
        }
      }
      crc = crc32({packed, block.size()}, crc);
    });
  });
  return crc;
}

}  // namespace
}  // namespace detail

using detail::cat;
using detail::quote;

struct CheckpointFile::Impl {
  /// With neither, there is no such entry.
  struct Found {
    std::optional<detail::PlacedTensor> tensor{};
    const Value* value = nullptr;
  };

  explicit Impl(const std::string& name)
      : reader(detail::open_by_name(name)), summary(reader.read_summary()) {
    if (auto record = detail::RunRecord::of(reader.file().path(), summary))
      metrics = std::move(record->metrics);
  }

  const detail::Contents& contents() {
    const std::scoped_lock lock(mutex);
    return reader.contents();
  }

  bool is_per_rank(const std::string& name) {
    return std::ranges::binary_search(contents().entries.per_rank, name);
  }

  Found find(const std::string& name, std::optional<int> rank) {
    if (is_per_rank(name)) return find_own(name, rank);
    if (const auto row = contents().tensors.find(name)) {
      const auto [_, dtype, shape, offset, crc] = contents().tensors[*row];
      return {{{{dtype, shape, offset}, {offset, detail::byte_count(dtype, shape), crc}}}};
    }
    const auto value = contents().values.find(name);
    return {.value = value == contents().values.end() ? nullptr : &value->second};
  }

  Found find_own(const std::string& name, std::optional<int> given) {
    if (!given || *given < 0 || *given >= summary.world_size) {
      throw UsageError(
          cat(quote(name), " is per rank, and needs a rank from 0 to ", summary.world_size - 1));
    }
    const auto rank = static_cast<std::size_t>(*given);
    const detail::Contents& all = contents();
    const std::scoped_lock lock(mutex);
    if (!documents.contains(rank)) documents.emplace(rank, reader.document(rank));
    const detail::RankDocument& document = documents.at(rank);
    if (const auto tensor = document.tensors.find(name); tensor != document.tensors.end()) {
      detail::Extent checked = all.rows[rank].tensors;
      checked.offset += all.rank_tensors_offset;
      return {{{reader.bytes_of(rank, tensor->second), checked}}};
    }
    const auto value = document.values.find(name);
    return {.value = value == document.values.end() ? nullptr : &value->second};
  }

  Found require(const std::string& name, std::optional<int> rank) {
    Found found = find(name, rank);
    if (found.tensor || found.value != nullptr) return found;
    throw UsageError(cat(quote(reader.file().path()), " has no entry ", quote(name),
                         is_per_rank(name) ? cat(" of rank ", rank.value_or(0)) : ""));
  }

  detail::PlacedTensor require_tensor(const std::string& name, std::optional<int> rank) {
    Found found = require(name, rank);
    if (!found.tensor) throw UsageError(cat(quote(name), " is a value, not a tensor"));
    return *std::move(found.tensor);
  }

  /// `take` reads the bytes, and gives their checksum.
  void verify(const std::string& name, const detail::Extent& extent,
              const std::function<std::uint32_t()>& take) {
    // One bad read is not damage.
    for (int attempt = 0; attempt < 2; ++attempt) {
      if (take() != extent.crc) continue;
      const std::scoped_lock lock(mutex);
      verified_offsets.insert(extent.offset);
      return;
    }
    detail::throw_damaged(reader.file().path(), cat(name, " does not match its checksum"));
  }

  bool is_verified(const detail::Extent& extent) {
    const std::scoped_lock lock(mutex);
    return verified_offsets.contains(extent.offset);
  }

  detail::FileReader reader;
  detail::Summary summary;
  detail::Metrics metrics;
  /// For what is read at its first use.
  std::mutex mutex;
  std::map<std::size_t, detail::RankDocument> documents;
  std::set<std::uint64_t> verified_offsets;
};

CheckpointFile::CheckpointFile(const std::string& name) : impl_(std::make_shared<Impl>(name)) {}

const std::filesystem::path& CheckpointFile::path() const { return impl_->reader.file().path(); }
std::int64_t CheckpointFile::step() const { return impl_->summary.step; }
int CheckpointFile::world_size() const { return impl_->summary.world_size; }
const std::map<std::string, double>& CheckpointFile::metrics() const { return impl_->metrics; }

Value CheckpointFile::config() const {
  const Value& document = impl_->contents().config;
  return document.is_null() ? Value::Map() : document.at("resolved");
}

std::vector<std::string> CheckpointFile::names() const {
  const detail::Contents& contents = impl_->contents();
  std::vector<std::string> names = contents.entries.per_rank;
  for (const detail::IndexRow& row : contents.tensors.rows()) names.emplace_back(row.name);
  for (const auto& [name, value] : contents.values) names.push_back(name);
  std::erase_if(names, detail::is_reserved);
  std::ranges::sort(names);
  return names;
}

bool CheckpointFile::contains(const std::string& name, std::optional<int> rank) const {
  if (!rank && is_per_rank(name)) return true;
  const Impl::Found found = impl_->find(name, rank);
  return found.tensor || found.value != nullptr;
}

bool CheckpointFile::is_per_rank(const std::string& name) const { return impl_->is_per_rank(name); }

std::optional<StoredTensor> CheckpointFile::describe(const std::string& name,
                                                     std::optional<int> rank) const {
  const Impl::Found found = impl_->require(name, rank);
  if (!found.tensor) return std::nullopt;
  return StoredTensor{found.tensor->bytes.dtype, found.tensor->bytes.shape};
}

Value CheckpointFile::value(const std::string& name, std::optional<int> rank) const {
  const Impl::Found found = impl_->require(name, rank);
  if (found.value == nullptr) throw UsageError(cat(quote(name), " is a tensor, not a value"));
  return *found.value;
}

TensorView CheckpointFile::tensor(const std::string& name, std::optional<int> rank) const {
  const detail::StoredBytes stored = impl_->require_tensor(name, rank).bytes;
  TensorView whole = detail::allocate_tensor(stored.dtype, stored.shape);
  read(name, whole, {.rank = rank});
  return whole;
}

void CheckpointFile::read(const std::string& name, const TensorView& box,
                          const ReadOptions& options) const {
  const detail::PlacedTensor placed = impl_->require_tensor(name, options.rank);
  const detail::StoredBytes& stored = placed.bytes;
  const TensorView memory = detail::checked(box);
  const detail::Box wanted{options.offset.empty() ? Shape(memory.shape.size()) : options.offset,
                           memory.shape};
  if (memory.dtype != stored.dtype || !lies_within(wanted, stored.shape)) {
    throw UsageError(cat(quote(name), " is ", detail::describe(stored.dtype, stored.shape),
                         ", and holds no ", detail::describe(memory.dtype, memory.shape), " at ",
                         detail::describe(wanted.offset)));
  }
  if (detail::element_count(memory.shape) == 0) return;

  const detail::File& file = impl_->reader.file();
  const auto layout = detail::Strided::in_file(stored.offset, stored.dtype, stored.shape,
                                               wanted.offset, wanted.extent);
  const auto fill = [&] { return detail::read_box(file, layout, memory); };
  if (layout.size() == placed.checked.size) {
    impl_->verify(name, placed.checked, fill);
    return;
  }
  if ((options.verify_slices || memory.shape == stored.shape) &&
      !impl_->is_verified(placed.checked))
    impl_->verify(name, placed.checked, [&] { return detail::crc_in_file(file, placed.checked); });
  fill();
}

}  // namespace relight
