#include "relight/sampler.hpp"

#include <algorithm>
#include <limits>

#include "base/text.hpp"
#include "data/mixture.hpp"
#include "data/permutation.hpp"
#include "relight/error.hpp"
#include "state/launch.hpp"
#include "state/walk.hpp"

namespace relight {
namespace {

using detail::cat;
using detail::Mixture;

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
  const bool is_mixture = !options.sources.empty();
  if (is_mixture && options.size != 0)
    throw UsageError("a sampler takes either a size or the sources of a mixture");
  if ((options.size == 0 && !is_mixture) || options.global_batch == 0 || options.size > most ||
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
  if (is_mixture) return;
  if (options.tail == Tail::drop && options.size < world_size) {
    throw UsageError(
        cat("on ", world_size, " ranks, Tail::drop would drop all ", options.size, " samples"));
  }
  if (options.drop_last && options.size < options.global_batch) {
    throw UsageError(cat("with a global batch of ", options.global_batch,
                         ", drop_last would drop all ", options.size, " samples"));
  }
}

/// The mixture that a load goes on with at sample `number`.
Mixture mixture_after_load(const Entry& entry, const Value& stored, std::int64_t number,
                           const std::vector<Source>& sources) {
  Mixture saved(stored);
  if (saved.start() < 0 || saved.start() > number) detail::throw_not_a("a mixture", stored);
  Mixture changed = saved;
  const std::vector<std::string> effects = changed.change(sources, number);
  detail::Sink& sink = detail::Walk::of(entry).sink();
  if (sink.terms.takes_new_settings) {
    for (const std::string& effect : effects) entry.note_inexact(effect);
    return changed;
  }
  const std::vector<Source> before = saved.sources();
  if (!std::ranges::equal(before, sources, {}, &Source::size, &Source::size)) {
    throw IncompatibleError(
        cat("the mixture has other sources. Load with settings = new for this: ",
            detail::list_some(effects, "; ")));
  }
  for (std::size_t i = 0; i < sources.size() && !effects.empty(); ++i) {
    if (before[i].weight == sources[i].weight) continue;
    sink.note_overwritten_setting(cat(detail::label_of(entry), ".weights.", i, " was ",
                                      before[i].weight, " and is now ", sources[i].weight));
  }
  return saved;
}

}  // namespace

Sampler::Sampler(const Communicator& comm, const SamplerOptions& options)
    : options_(options), rank_(comm.rank()), world_size_(comm.size()) {
  check(options, static_cast<std::size_t>(world_size_));
  if (!options.sources.empty()) mixture_ = std::make_shared<Mixture>(options.sources);
}

std::int64_t Sampler::batch_samples(const Position& position) const {
  const auto batch = static_cast<std::int64_t>(options_.global_batch);
  const std::int64_t left = static_cast<std::int64_t>(options_.size) - position.samples;
  if (mixture_ || left >= batch) return batch;
  if (left <= 0 || options_.drop_last) return 0;
  if (options_.tail == Tail::uneven) return left;
  const std::int64_t even = left / world_size_ * world_size_;
  return options_.tail == Tail::drop || even == left ? even : even + world_size_;
}

Sampler::Share Sampler::own_share(const Position& position) const {
  const std::int64_t samples = batch_samples(position);
  if (mixture_) {
    // In turns, two ranks would each get only one of two equal sources.
    const auto start_of = [&](std::int64_t rank) {
      return (samples / world_size_ * rank) + std::min(rank, samples % world_size_);
    };
    return {position.samples + start_of(rank_), 1,
            static_cast<std::size_t>(start_of(rank_ + 1) - start_of(rank_))};
  }
  const std::int64_t before =
      (rank_ - (position.samples % world_size_) + world_size_) % world_size_;
  return {position.samples + before, world_size_,
          static_cast<std::size_t>((samples - before + world_size_ - 1) / world_size_)};
}

Sampler::Position Sampler::position() const {
  if (batch_samples(position_) > 0) return position_;
  return {.epoch = position_.epoch + 1, .samples_seen = position_.samples_seen};
}

std::vector<std::size_t> Sampler::list(std::int64_t epoch, Share share) {
  if (!mixture_ && (!order_ || order_epoch_ != epoch)) {
    order_.reset();  // so that two tables never take memory at once
    order_ =
        std::make_shared<detail::Permutation>(options_.order, options_.size, options_.seed, epoch);
    order_epoch_ = epoch;
  }
  std::vector<std::size_t> indices(share.count);
  for (std::size_t& index : indices) {
    index = mixture_ ? mixture_->at(share.first, options_.order, options_.seed)
                     : order_->at(static_cast<std::uint64_t>(share.first) % options_.size);
    share.first += share.stride;
  }
  return indices;
}

std::vector<std::size_t> Sampler::next() {
  const Position start = position();
  skip();
  return list(start.epoch, own_share(start));
}

std::vector<std::size_t> Sampler::next_global() {
  if (options_.tail != Tail::uneven && !options_.drop_last && !mixture_)
    throw UsageError("batches are the same on any number of ranks only with Tail::uneven");
  const Position start = position();
  skip();
  return list(start.epoch, {start.samples, 1, static_cast<std::size_t>(batch_samples(start))});
}

std::size_t Sampler::skip() {
  position_ = position();
  const std::size_t own = own_share(position_).count;
  const std::int64_t samples = batch_samples(position_);
  ++position_.batches;
  position_.samples += samples;
  position_.samples_seen += samples;
  position_ = position();
  return own;
}

Sampler::Sample Sampler::locate(std::size_t index) const {
  Sample sample{0, index};
  for (const Source& source : options_.sources) {
    if (sample.index < source.size) return sample;
    sample = {sample.source + 1, sample.index - source.size};
  }
  throw UsageError(cat("no source of a mixture has the index ", index));
}

void Sampler::declare(const Entry& entry) {
  Value::Map fields = {{"size", options_.size},
                       {"global_batch", options_.global_batch},
                       {"seed", options_.seed},
                       {"order", name_of(options_.order)},
                       {"tail", name_of(options_.tail)},
                       {"epoch", position_.epoch},
                       {"batches", position_.batches},
                       {"samples", position_.samples},
                       {"samples_seen", position_.samples_seen}};
  if (options_.drop_last) fields["drop_last"] = true;
  if (mixture_) fields["mixture"] = mixture_->to_value();
  const Value current = std::move(fields);
  const auto stored = entry.exchange(current);
  const std::uint64_t seed = detail::declare_seed(entry, options_.seed, stored);
  if (!stored) return;

  const auto changed = [&](const char* key) { return stored->at(key) != current.at(key); };
  const Value* stored_mixture = stored->find("mixture");
  if ((stored_mixture == nullptr) != (mixture_ == nullptr)) {
    throw IncompatibleError(mixture_ ? "it was one data set and is now a mixture"
                                     : "it was a mixture and is now one data set");
  }
  if (changed("size")) {
    throw IncompatibleError(cat("the data set had ", stored->at("size").integer(),
                                " samples and now has ", options_.size));
  }
  if (changed("order")) {
    throw IncompatibleError(cat("the order was ", detail::quote(stored->at("order").string()),
                                " and is now '", name_of(options_.order), "'"));
  }
  if (changed("global_batch")) entry.note_inexact("the global batch has changed");
  if (changed("tail") || (stored->find("drop_last") != nullptr) != options_.drop_last)
    entry.note_inexact("the handling of the epoch's tail has changed");

  const Position position = {stored->at("epoch").integer(), stored->at("batches").integer(),
                             stored->at("samples").integer(), stored->at("samples_seen").integer()};
  if (position.epoch < 0 || position.samples < 0) detail::throw_not_a("a position", *stored);
  std::shared_ptr<const Mixture> mixture;
  if (mixture_) {
    mixture = std::make_shared<Mixture>(
        mixture_after_load(entry, *stored_mixture, position.samples, options_.sources));
  }
  entry.on_loaded([this, position, seed, mixture] {
    mixture_ = mixture;
    if (mixture) options_.sources = mixture->sources();
    position_ = position;
    options_.seed = seed;
    order_.reset();
  });
}

}  // namespace relight
