#include "relight/sampler.hpp"

#include <algorithm>
#include <limits>

#include "base/text.hpp"
#include "data/permutation.hpp"
#include "relight/error.hpp"
#include "state/launch.hpp"

namespace relight {
namespace {

using detail::cat;

const char* name_of(Order order) {
  if (order == Order::torch) return "torch";
  return order == Order::streaming ? "streaming" : "sequential";
}

const char* name_of(Tail tail) {
  if (tail == Tail::pad) return "pad";
  return tail == Tail::drop ? "drop" : "uneven";
}

void check(const SamplerOptions& options, std::size_t world_size) {
  constexpr std::size_t most = std::size_t{1} << 62;
  if (options.size == 0 || options.global_batch == 0 || options.size > most ||
      options.global_batch > most) {
    throw UsageError("a sampler's size and global batch must be from 1 to 2^62");
  }
  if (options.order == Order::torch && options.size > std::numeric_limits<std::uint32_t>::max()) {
    throw UsageError("Order::torch takes fewer than 2^32 samples; use Order::streaming");
  }
  if (options.tail != Tail::uneven && options.global_batch < world_size) {
    throw UsageError(cat("a global batch of ", options.global_batch, " leaves some of ", world_size,
                         " ranks without a sample; Tail::uneven allows that"));
  }
  if (options.tail == Tail::drop && options.size < world_size) {
    throw UsageError(
        cat("on ", world_size, " ranks, Tail::drop would drop all ", options.size, " samples"));
  }
}

}  // namespace

Sampler::Sampler(const Communicator& comm, const SamplerOptions& options)
    : options_(options), rank_(comm.rank()), world_size_(comm.size()) {
  check(options, static_cast<std::size_t>(world_size_));
}

std::int64_t Sampler::batch_samples(const Position& position) const {
  const auto batch = static_cast<std::int64_t>(options_.global_batch);
  const std::int64_t left = static_cast<std::int64_t>(options_.size) - position.samples;
  if (left <= 0) return 0;
  if (left >= batch || options_.tail == Tail::uneven) return std::min(left, batch);
  const std::int64_t even = left / world_size_ * world_size_;
  return options_.tail == Tail::drop || even == left ? even : even + world_size_;
}

std::int64_t Sampler::first_own(const Position& position) const {
  return position.samples +
         ((rank_ - (position.samples % world_size_) + world_size_) % world_size_);
}

Sampler::Position Sampler::position() const {
  if (batch_samples(position_) > 0) return position_;
  return {.epoch = position_.epoch + 1, .samples_seen = position_.samples_seen};
}

std::vector<std::size_t> Sampler::list(std::int64_t epoch, std::int64_t first, std::int64_t stride,
                                       std::size_t count) {
  if (!order_ || order_epoch_ != epoch) {
    order_.reset();  // so that two tables never take memory at once
    order_ =
        std::make_shared<detail::Permutation>(options_.order, options_.size, options_.seed, epoch);
    order_epoch_ = epoch;
  }
  std::vector<std::size_t> indices(count);
  for (std::size_t& index : indices) {
    index = order_->at(static_cast<std::uint64_t>(first) % options_.size);
    first += stride;
  }
  return indices;
}

std::vector<std::size_t> Sampler::next() {
  const Position start = position();
  return list(start.epoch, first_own(start), world_size_, skip());
}

std::vector<std::size_t> Sampler::next_global() {
  if (options_.tail != Tail::uneven)
    throw UsageError("batches are the same on any number of ranks only with Tail::uneven");
  const Position start = position();
  skip();
  return list(start.epoch, start.samples, 1, static_cast<std::size_t>(batch_samples(start)));
}

std::size_t Sampler::skip() {
  position_ = position();
  const std::int64_t first = first_own(position_);
  const std::int64_t samples = batch_samples(position_);
  ++position_.batches;
  position_.samples += samples;
  position_.samples_seen += samples;
  const std::int64_t own = (position_.samples - first + world_size_ - 1) / world_size_;
  position_ = position();
  return static_cast<std::size_t>(own);
}

void Sampler::declare(const Entry& entry) {
  const Value current = Value::Map{{"size", options_.size},
                                   {"global_batch", options_.global_batch},
                                   {"seed", options_.seed},
                                   {"order", name_of(options_.order)},
                                   {"tail", name_of(options_.tail)},
                                   {"epoch", position_.epoch},
                                   {"batches", position_.batches},
                                   {"samples", position_.samples},
                                   {"samples_seen", position_.samples_seen}};
  const auto stored = entry.exchange(current);
  const std::uint64_t seed = detail::declare_seed(entry, options_.seed, stored);
  if (!stored) return;

  const auto changed = [&](const char* key) { return stored->at(key) != current.at(key); };
  if (changed("size")) {
    throw IncompatibleError(cat("the data set had ", stored->at("size").integer(),
                                " samples and now has ", options_.size));
  }
  if (changed("order")) {
    throw IncompatibleError(cat("the order was ", detail::quote(stored->at("order").string()),
                                " and is now '", name_of(options_.order), "'"));
  }
  if (changed("global_batch")) entry.note_inexact("the global batch has changed");
  if (changed("tail")) entry.note_inexact("the handling of the epoch's tail has changed");

  const Position position = {stored->at("epoch").integer(), stored->at("batches").integer(),
                             stored->at("samples").integer(), stored->at("samples_seen").integer()};
  if (position.epoch < 0 || position.samples < 0) detail::throw_not_a("a position", *stored);
  entry.on_loaded([this, position, seed] {
    position_ = position;
    options_.seed = seed;
    order_.reset();
  });
}

}  // namespace relight
