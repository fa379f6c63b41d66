#include "checkpoint/staging.hpp"

#include <unordered_map>

#include "base/memory.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// Below this, a copy at once costs less than it would save.
constexpr std::uint64_t least_late_bytes = 64 << 10;
constexpr std::uint64_t cache_line_bytes = 64;

std::uint64_t share_of_free_memory(Group& group) {
  // Read before any rank of this host can have begun to copy.
  const std::uint64_t free_bytes = available_memory_bytes();
  return free_bytes / 2 / static_cast<std::uint64_t>(group.place_on_host().size);
}

/// Memory that the save reads, under all its names.
struct Source {
  const std::string* name;
  std::vector<TensorView*> views{};
  bool steady = true;
  std::optional<std::uint64_t> offset{};
};

std::vector<Source> list_sources(Snapshot& snapshot, const SavePlan& plan, bool compare_replicas) {
  std::vector<Source> sources;
  std::unordered_map<std::string, std::size_t> numbers;
  for (std::size_t i = 0; i < snapshot.tensors.size(); ++i) {
    DeclaredTensor& tensor = snapshot.tensors[i];
    for (std::size_t k = 0; k < tensor.shards.size(); ++k) {
      if (!compare_replicas && !tensor.per_rank && plan.own_tensors[i].holdings[k].holder != 0)
        continue;
      TensorView& memory = tensor.shards[k].tensor;
      const auto [known, is_new] = numbers.try_emplace(storage_key(memory), sources.size());
      if (is_new) sources.push_back({&tensor.name});
      Source& source = sources[known->second];
      source.views.push_back(&memory);
      source.steady = source.steady && tensor.steady;
    }
  }
  return sources;
}

}  // namespace

void Staging::Copy::run() const { TensorBytes(live).stream_out(static_cast<char*>(staged.data)); }

bool Staging::Copy::is_torn() const { return crc_of(staged) != crc; }

bool Staging::Copy::differs() const { return live.version ? has_changed() : crc_of(live) != crc; }

Staging::Staging(Group& group) : default_budget_bytes_(share_of_free_memory(group)) {}

bool Staging::holds(const TensorView& tensor) const {
  return !tensor.device && reinterpret_cast<std::uintptr_t>(tensor.data) -
                                   reinterpret_cast<std::uintptr_t>(area_.get()) <
                               area_bytes_;
}

void Staging::reserve(std::uint64_t bytes, std::uint64_t budget, const Devices& devices) {
  if (bytes <= area_bytes_ && area_bytes_ <= budget && (is_pinned_ || devices.empty())) return;
  area_.reset();
  area_bytes_ = 0;
  is_pinned_ = !devices.empty();
  if (is_pinned_) {
    area_ = devices.front()->allocate_pinned(bytes);
  } else {
    const auto pages = std::make_shared<Pages>();
    area_ = {pages, pages->reserve(bytes)};
  }
  area_bytes_ = bytes;
}

Staging::Copies Staging::assign(Snapshot& snapshot, const SavePlan& plan, bool compare_replicas,
                                const Background& options) {
  const std::uint64_t budget = options.memory_bytes.value_or(default_budget_bytes_);
  std::vector<Source> sources = list_sources(snapshot, plan, compare_replicas);
  Copies copies;
  std::uint64_t end = 0;
  for (Source& source : sources) {
    const std::uint64_t offset = end + (-end % cache_line_bytes);
    const std::uint64_t bytes = byte_count(source.views[0]->dtype, source.views[0]->shape);
    if (offset + bytes > budget) continue;
    source.offset = offset;
    end = offset + bytes;
    add_device(copies.devices, source.views[0]->device);
  }
  reserve(end, budget, copies.devices);

  for (const Source& source : sources) {
    copies.overflow = copies.overflow || !source.offset;
    if (!source.offset) continue;
    TensorView live = std::move(*source.views[0]);
    TensorView staged{area_.get() + *source.offset, live.dtype, live.shape,
                      row_major_strides(live.shape)};
    for (TensorView* memory : source.views) *memory = staged;
    // On a device nothing would show a write, so the user's stream waits for these copies instead.
    const bool late = options.overlapped && source.steady && !live.device &&
                      byte_count(live.dtype, live.shape) >= least_late_bytes;
    const std::int64_t version = late && live.version ? live.version() : 0;
    (late ? copies.late : copies.now)
        .push_back({*source.name, std::move(live), std::move(staged), version});
  }
  return copies;
}

}  // namespace relight::detail
