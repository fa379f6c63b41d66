#include "bench/random_state.hpp"

#include <cstring>

#include "base/hash.hpp"
#include "base/memory.hpp"
#include "state/strided.hpp"

namespace relight::bench {
namespace {

using namespace detail;

constexpr std::size_t page_bytes = 4096;

std::size_t padded(std::size_t bytes, std::size_t unit) { return bytes + (-bytes % unit); }

/// Calls `visit(element, value)` for each. The values are finite, as the weights of a real job are.
template <class Word, class Visit>
void visit_words(const TensorSpec& spec, const Shard& shard, Visit visit) {
  constexpr auto finite = static_cast<Word>(~(Word{1} << ((8 * sizeof(Word)) - 2)));
  const std::uint64_t seed = mix(0, spec.name);
  const Strided layout =
      Strided::in_file(0, spec.dtype, spec.shape, shard.offset, shard.tensor.shape);
  auto* element = static_cast<Word*>(shard.tensor.data);
  layout.for_each_run({0, layout.size()}, [&](std::int64_t offset, std::uint64_t size) {
    const std::uint64_t first = seed + (static_cast<std::uint64_t>(offset) / sizeof(Word));
    for (std::uint64_t i = 0; i < size / sizeof(Word); ++i)
      visit(*element++, static_cast<Word>(scramble(first + i) & finite));
  });
}

template <class Visit>
void visit_elements(const TensorSpec& spec, const Shard& shard, Visit visit) {
  if (element_bytes(spec.dtype) == 1) {
    visit_words<std::uint8_t>(spec, shard, visit);
  } else if (element_bytes(spec.dtype) == 2) {
    visit_words<std::uint16_t>(spec, shard, visit);
  } else {
    visit_words<std::uint32_t>(spec, shard, visit);
  }
}

}  // namespace

RandomState::RandomState(std::vector<TensorSpec> specs, const Communicator& comm)
    : specs_(std::move(specs)),
      share_bytes_(
          padded(total_bytes(specs_) / static_cast<std::size_t>(comm.size()), page_bytes)) {
  std::vector<std::size_t> offsets;
  for (const TensorSpec& spec : specs_) {
    const Box box = spec.box_of(comm.rank(), comm.size());
    shards_.push_back({box.offset, {nullptr, spec.dtype, box.extent}});
    offsets.push_back(buffer_bytes_);
    buffer_bytes_ += padded(byte_count(spec.dtype, box.extent), 64);
  }
  buffer_bytes_ = std::max(padded(buffer_bytes_, page_bytes), share_bytes_);
  if (buffer_bytes_ < available_memory_bytes())
    buffer_.reset(static_cast<char*>(std::aligned_alloc(page_bytes, buffer_bytes_)));
  if (!buffer_) {
    throw UsageError(cat("a rank would hold ", format_bytes(buffer_bytes_),
                         ", which is more than is free; use a smaller --scale or more hosts"));
  }
  clear();
  for (std::size_t i = 0; i < specs_.size(); ++i) {
    shards_[i].tensor.data = buffer_.get() + offsets[i];
    visit_elements(specs_[i], shards_[i], [](auto& element, auto value) { element = value; });
    tracked_.push_back({specs_[i].dtype, specs_[i].shape, {shards_[i]}});
  }
}

void RandomState::move_to_gpu(int local_rank) {
  gpu_ = GpuBuffer::mirror(buffer(), local_rank);
  gpu_->upload();
  for (std::size_t i = 0; i < shards_.size(); ++i)
    tracked_[i].shards[0].tensor = gpu_->view_of(shards_[i].tensor);
}

void RandomState::declare(const Entry& entry) {
  for (std::size_t i = 0; i < specs_.size(); ++i) entry[specs_[i].name].steady().track(tracked_[i]);
}

void RandomState::clear() {
  std::memset(buffer_.get(), 0, buffer_bytes_);
  if (gpu_) gpu_->upload();
}

void RandomState::verify() const {
  if (gpu_) gpu_->download();
  for (std::size_t i = 0; i < specs_.size(); ++i) {
    std::uint32_t wrong_bits = 0;
    visit_elements(specs_[i], shards_[i],
                   [&](auto element, auto value) { wrong_bits |= element ^ value; });
    if (wrong_bits != 0) throw IoError(specs_[i].name + " came back with other data");
  }
}

}  // namespace relight::bench
