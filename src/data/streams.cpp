#include "relight/streams.hpp"

#include <algorithm>
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/wire.hpp"
#include "comm/agreement.hpp"
#include "data/stream_shares.hpp"
#include "state/conditions.hpp"
#include "state/walk.hpp"

namespace relight {

Streams::Streams(const Communicator& comm, const StreamOptions& options)
    : options_(options),
      group_(detail::Group::open_shared(comm, {detail::Call::Kind::new_streams})) {
  detail::collectively([&] {
    detail::require_same(*group_, detail::Packer().put(options.count).put(options.seed).bytes(),
                         "options to Streams");
    if (options.count < 1 || options.count > (1 << 24))
      throw UsageError("the number of streams must be from 1 to 2^24");
  });
}

std::uint64_t Streams::seed_of(std::int64_t step, int stream) const {
  const std::uint64_t of_step =
      detail::mix(detail::mix(options_.seed, "stream"), static_cast<std::uint64_t>(step));
  return detail::mix(of_step, static_cast<std::uint64_t>(stream));
}

bool Streams::has_drawn_outside() const {
  return drew_outside_ || std::ranges::any_of(resting_, [](const auto& named) {
           return named.second.generator->state() != named.second.state;
         });
}

RandomScope Streams::enter(const State& state, std::int64_t step, int stream) const {
  if (stream < 0 || stream >= options_.count)
    throw UsageError(detail::cat("there is no stream ", stream));
  return RandomScope(state, seed_of(step, stream));
}

std::vector<detail::StreamSlice> detail::StreamsAccess::own_slices(const Streams& streams,
                                                                   std::size_t samples) {
  const int count = streams.options_.count;
  const Group& ranks = *streams.group_;
  std::vector<StreamSlice> slices;
  const int end = first_stream(count, ranks.rank() + 1, ranks.size());
  for (int stream = first_stream(count, ranks.rank(), ranks.size()); stream < end; ++stream) {
    const StreamSlice slice{stream, share_start(samples, stream, count),
                            share_start(samples, stream + 1, count)};
    if (slice.first < slice.end) slices.push_back(slice);
  }
  return slices;
}

void Streams::for_each(const State& state, std::int64_t step, std::span<const std::size_t> batch,
                       const std::function<void(const Stream&)>& work) {
  bool has_moved = false;
  const auto run_own = [&] {
    const RandomScope scope(state);
    const auto before = std::exchange(resting_, {});
    for (const RandomScope::Saved& saved : scope.saved_) {
      if (!saved.per_rank) continue;
      resting_.emplace(saved.name, saved);
      const auto earlier = before.find(saved.name);
      has_moved = has_moved || (earlier != before.end() && earlier->second.state != saved.state);
    }
    for (const auto& [stream, first, end] :
         detail::StreamsAccess::own_slices(*this, batch.size())) {
      const auto slice = batch.subspan(first, end - first);
      scope.reseed(seed_of(step, stream));
      work({stream, {slice.begin(), slice.end()}});
    }
  };
  detail::collectively([&] {
    group_->enter({detail::Call::Kind::for_each});
    detail::on_all(*group_, run_own);
  });
  if (drew_outside_ || !group_->any(has_moved)) return;
  drew_outside_ = true;
  if (group_->is_root()) {
    detail::log_warning(
        "a rank's own generator was used outside the streams, so the run may depend on the number "
        "of ranks; use a RandomScope there");
  }
}

void Streams::declare(const Entry& entry) {
  detail::Walk& walk = detail::Walk::of(entry);
  walk.conditions[detail::condition::streams] = options_.count;
  if (has_drawn_outside()) walk.conditions[detail::condition::drew_outside_streams] = true;
  const auto stored =
      entry.exchange(Value::Map{{"count", options_.count}, {"seed", options_.seed}});
  const std::uint64_t seed = detail::declare_seed(entry, options_.seed, stored);
  if (!stored) return;
  if (const auto count = stored->at("count").integer();
      count != options_.count && !walk.sink().terms.lenient_about_world) {
    throw IncompatibleError(detail::cat("the run had ", count, " streams and now has ",
                                        options_.count,
                                        "; keep the number, or load with world = lenient"));
  }
  entry.on_loaded([this, seed] {
    options_.seed = seed;
    resting_.clear();
  });
}

}  // namespace relight
