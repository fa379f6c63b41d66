#include "state/walk.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "relight/error.hpp"
#include "state/names.hpp"

namespace relight {
namespace detail {

void Walk::run(std::span<const Tracked> tracked, Sink& sink, const Filter& chosen) {
  Walk walk;
  Sink ignoring;
  for (const Tracked& object : tracked) {
    const bool is_chosen = !chosen || chosen(object);
    walk.sink_ = is_chosen ? &sink : &ignoring;
    const std::size_t deferred_before = walk.deferred_.size();
    object.declare(Entry(walk, object));
    if (!is_chosen) walk.deferred_.resize(deferred_before);
  }
  walk.sink_ = &sink;
  while (!walk.deferred_.empty()) {
    for (const auto& declare : std::exchange(walk.deferred_, {})) declare();
  }
}

Entry Walk::companion(const Entry& entry, const std::string& kind) {
  const Tracked& tracked = companions_.try_emplace(kind, Tracked{kind, {}, {}}).first->second;
  return Entry(*this, tracked)[label_of(entry)].with(Placement::per_rank());
}

void Walk::as_saved_rank(std::size_t rank, const std::function<void()>& declare) {
  // An error ends the walk, so nothing needs to be put back then.
  auto taken = std::exchange(names_, {});
  sink_->source_rank = rank;
  declare();
  sink_->source_rank.reset();
  names_ = std::move(taken);
}

std::string label_of(const Entry& entry) {
  const std::string name = entry.name();
  const auto key = key_part(name);
  return unescape(tracked_part(name)) + (key ? "." + unescape(*key) : "");
}

std::string Walk::claim(const Entry& entry) {
  std::string name = entry.name();
  if (name.size() > longest_name_bytes) {
    throw UsageError(cat("the name is longer than ", longest_name_bytes, " bytes"));
  }
  if (!names_.insert(name).is_new) throw UsageError("two entries have this name");
  if (names_.size() > most_entries)
    throw UsageError(cat("a checkpoint holds at most ", most_entries, " entries"));
  return name;
}

void Walk::add_tensor(const Entry& entry, DeclaredTensor&& tensor) {
  tensor.steady = entry.steady_ || entry.tracked_->options.steady;
  for (const Shard& shard : tensor.shards) add_device(sink_->devices, shard.tensor.device);
  sink_->tensor(std::move(tensor));
}

void Walk::remember(const Entry& entry, const TensorView& tensor, const Placement& placement) {
  locator_.add(entry.tracked_->name, entry.stored_key(), tensor, placement);
}

}  // namespace detail

State& State::add(detail::Tracked tracked) {
  const std::string name = detail::quote(tracked.name);
  if (detail::is_reserved(detail::escape(tracked.name))) {
    throw UsageError(detail::cat("the name ", name, " is reserved"));
  }
  if (std::ranges::count(tracked_, tracked.name, &detail::Tracked::name) > 0) {
    throw UsageError(detail::cat("the name ", name, " is tracked already"));
  }
  tracked_.push_back(std::move(tracked));
  return *this;
}

}  // namespace relight
