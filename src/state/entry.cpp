#include "relight/entry.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "state/bulk.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "state/walk.hpp"

namespace relight {

Entry Entry::operator[](std::string_view key) const {
  Entry child = *this;
  child.key_ = key_ ? *key_ + "." + std::string(key) : std::string(key);
  return child;
}

Entry Entry::with(Placement placement) const {
  Entry placed = *this;
  placed.placement_ = std::move(placement);
  return placed;
}

Entry Entry::steady() const {
  Entry marked = *this;
  marked.steady_ = true;
  return marked;
}

std::optional<Value> Entry::exchange(Value current) const {
  std::optional<Value> stored;
  name_errors([&] {
    detail::check_nesting(current);
    if (walk_->sink_->wants_tensors) {
      detail::ValueSize size;
      size.add(current);
      size.check("it");
    }
    const bool per_rank = placement().value_or(Placement()).kind == Placement::Kind::per_rank;
    stored = walk_->sink_->value(walk_->claim(*this), per_rank, std::move(current));
  });
  return stored;
}

bool Entry::loading() const { return walk_->sink_->loading(); }

std::optional<StoredTensor> Entry::stored() const { return walk_->sink_->stored(name()); }

std::vector<std::string> Entry::stored_keys() const {
  const std::optional<std::string> own_key = stored_key();
  const std::string prefix = own_key ? *own_key + "." : "";
  std::vector<std::string> keys;
  for (const std::string& name : walk_->sink_->stored_names(detail::escape(tracked_->name) + "/")) {
    const std::string key = detail::unescape(detail::key_part(name).value_or(""));
    if (key.starts_with(prefix)) keys.push_back(key.substr(prefix.size()));
  }
  std::ranges::sort(keys);
  return keys;
}

void Entry::on_loaded(std::function<void()> apply) const {
  walk_->sink_->on_loaded([name = name(), apply = std::move(apply)] {
    try {
      apply();
    } catch (...) {
      detail::rethrow_with(name);
    }
  });
}

void Entry::note_inexact(std::string_view reason) const {
  walk_->sink_->note_inexact(detail::cat(name(), ": ", reason));
}

void Entry::declare_last(std::function<void()> declare) const {
  walk_->deferred_.emplace_back(
      [entry = *this, declare = std::move(declare)] { entry.name_errors(declare); });
}

std::optional<Entry> Entry::beside(const TensorView& parameter) const {
  const auto found = walk_->locator_.find(detail::checked(parameter));
  if (!found) return std::nullopt;
  Entry child = (*this)[found->label];
  if (placement().value_or(Placement()).kind == Placement::Kind::per_rank) return child;
  return child.with(found->placement);
}

std::optional<Placement> Entry::placement() const {
  const TrackOptions& options = tracked_->options;
  if (options.placement_of && key_) {
    if (auto chosen = options.placement_of(*key_)) return chosen;
  }
  return placement_ ? placement_ : options.placement;
}

std::optional<std::string> Entry::stored_key() const {
  if (key_ && tracked_->options.map_key) return tracked_->options.map_key(*key_);
  return key_;
}

std::string Entry::name() const {
  std::string tracked = detail::escape(tracked_->name);
  if (!key_) return tracked;
  const std::string key = tracked_->options.map_key
                              ? detail::escape(tracked_->options.map_key(*key_))
                              : detail::escape(*key_);
  std::string name;
  name.reserve(tracked.size() + 1 + key.size());
  name.append(tracked).append(1, '/').append(key);
  return name;
}

void detail::keep_alive(const Entry& entry, std::shared_ptr<const void> object) {
  entry.walk_->sink().kept_alive.push_back(std::move(object));
}

void Entry::name_errors(const std::function<void()>& action) const {
  try {
    action();
  } catch (...) {
    detail::Failure failure = detail::Failure::current();
    if (failure.message != walk_->named_error_) {
      // Without the key mapping, which may be what threw.
      const std::string key = key_ ? "/" + detail::escape(key_->substr(0, 200)) : "";
      failure.message = detail::cat(detail::escape(tracked_->name), key, ": ", failure.message);
      walk_->named_error_ = failure.message;
    }
    failure.raise();
  }
}

void Adapter<TensorView>::declare(const TensorView& tensor, const Entry& entry) {
  detail::Walk& walk = *entry.walk_;
  const Placement placement = entry.placement().value_or(Placement::replicated());
  walk.add_tensor(entry, detail::declare_tensor(walk.claim(entry), tensor, placement));
  walk.remember(entry, tensor, placement);
}

void Adapter<ShardedTensor>::declare(const ShardedTensor& tensor, const Entry& entry) {
  detail::Walk& walk = *entry.walk_;
  walk.add_tensor(entry, detail::declare_tensor(walk.claim(entry), tensor));
  for (const Shard& shard : tensor.shards) {
    walk.remember(entry, shard.tensor, Placement::sharded(tensor.shape, shard.offset));
  }
}

void Adapter<std::shared_ptr<Generator>>::declare(const std::shared_ptr<Generator>& generator,
                                                  const Entry& entry) {
  if (!generator) detail::throw_null_pointer();
  const bool per_rank =
      entry.placement().value_or(Placement::per_rank()).kind != Placement::Kind::replicated;
  entry.walk_->sink_->generator(entry.walk_->claim(entry), per_rank, generator);
}

void detail::throw_null_pointer() { throw UsageError("the tracked pointer is null"); }

}  // namespace relight
