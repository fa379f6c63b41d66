#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "relight/entry.hpp"

namespace relight {

/// Under a per-rank entry, one rank has nothing, a value or a contiguous tensor.
using RankEntry = std::variant<std::monostate, Value, TensorView>;

/// Holds one per-rank entry of a file that another number of ranks wrote.
struct Remap {
  /// The key is empty for the tracked object itself.
  std::string key{};
  /// Item r is what rank r saved.
  std::vector<RankEntry> saved{};
  int rank = 0;
  int world_size = 1;
};

struct TrackOptions {
  /// By default generators and gradients are per rank, and all else is replicated.
  std::optional<Placement> placement{};
  /// Overrides `placement` for single keys, such as the sharded weights of a module.
  std::function<std::optional<Placement>(const std::string& key)> placement_of{};
  /// Gives the key in the file for a key of the object: a pipeline stage's `0.weight` may be the
  /// model's `layers.6.weight`.
  std::function<std::string(const std::string& key)> map_key{};
  /// Gives this rank's part of each per-rank entry after a lenient change of the world size.
  /// Returning nothing leaves the live entry as it is. A tensor that it returns must view the
  /// saved ones, have an `owner`, or outlive the load. Generators do not come here.
  std::function<RankEntry(const Remap& remap)> remap{};

  /// The tensors change only in the optimizer's step, so an overlapped save may copy them late.
  /// LibTorch's parameters and optimizers need not say so. Memory without an `owner` must outlive
  /// the State or Run even when an exception unwinds them.
  bool steady = false;
};

namespace detail {
struct Tracked {
  std::string name;
  TrackOptions options;
  std::function<void(const Entry&)> declare;
  /// After a change of the world size, it may ask for what any rank has saved.
  bool reads_all_ranks = false;
};
struct Launch;
class Checkpointer;
struct StateAccess;
}  // namespace detail

/// A State lists the objects that a checkpoint holds, by name. The process-wide generators are
/// always among them, under the reserved name `relight`. It also keeps the plan and the staging
/// memory of its saves, so later saves of one State are faster. Only one thread at a time may use
/// it.
class State {
 public:
  /// Tracks a plain variable, a TensorView, a ShardedTensor, a Stateful, a Generator, a standard
  /// engine or distribution (random.hpp) or a LibTorch object (torch.hpp).
  ///
  /// A variable is tracked by reference and must outlive the State. A temporary or const view,
  /// tensor or pointer is copied. The call is local, so ranks may track different things. It throws
  /// UsageError if the name is taken.
  template <class T>
  State& track(std::string name, T&& object, TrackOptions options = {}) {
    std::function<void(const Entry&)> declare;
    constexpr bool is_const_handle =
        std::is_const_v<std::remove_reference_t<T>> && detail::IsHandle<T>;
    if constexpr (std::is_lvalue_reference_v<T> && !is_const_handle) {
      declare = [&object](const Entry& entry) { entry.track(object); };
    } else {
      static_assert(detail::Trackable<T>, "a load into a temporary would be lost");
      declare = [held = std::forward<T>(object)](const Entry& entry) { entry.track(held); };
    }
    return add({std::move(name), std::move(options), std::move(declare)});
  }

 private:
  friend struct detail::StateAccess;
  State& add(detail::Tracked tracked);

  std::vector<detail::Tracked> tracked_;
  mutable std::shared_ptr<detail::Checkpointer> checkpointer_;
  std::shared_ptr<detail::Launch> launch_;
  bool is_bare_ = false;
};

}  // namespace relight
