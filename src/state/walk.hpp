#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "relight/state.hpp"
#include "state/declared.hpp"
#include "state/device.hpp"
#include "state/locator.hpp"

namespace relight::detail {

/// Receives what the tracked objects declare. As it stands it ignores everything.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual void tensor(DeclaredTensor&& /*tensor*/) {}
  virtual std::optional<Value> value(const std::string& /*name*/, bool /*per_rank*/,
                                     Value&& /*current*/) {
    return std::nullopt;
  }
  virtual void generator(const std::string& /*name*/, bool /*per_rank*/,
                         const std::shared_ptr<Generator>& /*generator*/) {}

  [[nodiscard]] virtual bool loading() const { return false; }
  /// Whether the file has a tensor or a value of this name for this rank.
  virtual bool holds(const std::string& /*name*/) { return false; }
  virtual std::optional<StoredTensor> stored(const std::string& /*name*/) { return std::nullopt; }
  virtual std::vector<std::string> stored_names(const std::string& /*prefix*/) { return {}; }
  virtual void on_loaded(std::function<void()>&& /*apply*/) {}
  virtual void note_inexact(const std::string& /*reason*/) {}
  [[nodiscard]] virtual bool is_lenient_about_world() const { return false; }
  /// The file's streams and the state's make the number of ranks irrelevant.
  virtual void note_same_streams() {}

  /// Objects that were declared through a pointer, which may have been a temporary.
  std::vector<std::shared_ptr<const void>> kept_alive;
  /// Those of the tensors, in order of appearance.
  Devices devices;

  /// After the walk, and before any tensor is read or written.
  void follow_users_streams() const {
    for (const auto& device : devices) device->follow_users_stream();
  }
};

/// One pass over tracked objects, in which each declares its entries to a sink.
class Walk {
 public:
  using Filter = std::function<bool(const Tracked&)>;

  /// Objects that `chosen` rejects only lend their tensors' names to `Entry::beside`.
  static void run(std::span<const Tracked> tracked, Sink& sink, const Filter& chosen = nullptr);

  /// For the library's own objects.
  static Walk& of(const Entry& entry) { return *entry.walk_; }
  [[nodiscard]] Sink& sink() const { return *sink_; }

  /// What the objects so far have said that exactness depends on.
  Value::Map conditions;

 private:
  friend class relight::Entry;
  friend struct relight::Adapter<TensorView>;
  friend struct relight::Adapter<ShardedTensor>;
  friend struct relight::Adapter<std::shared_ptr<Generator>>;

  /// The entry's name, which nothing else may take afterwards.
  std::string claim(const Entry& entry);
  void add_tensor(const Entry& entry, DeclaredTensor&& tensor);
  void remember(const Entry& entry, const TensorView& tensor, Placement placement);

  Sink* sink_ = nullptr;
  std::unordered_set<std::string> names_;
  Locator locator_;
  std::vector<std::function<void()>> deferred_;
  /// The last error that was given an entry's name, so that enclosing entries do not add theirs.
  std::string named_error_;
};

/// What `State` keeps from its users.
struct StateAccess {
  static const std::vector<Tracked>& tracked(const State& state) { return state.tracked_; }
  static std::vector<Tracked>& tracked(State& state) { return state.tracked_; }
  static std::shared_ptr<SaveMemory>& memory(const State& state) { return state.memory_; }
  /// A bare state is data, not a job's: it leaves out the process-wide generators.
  static bool is_bare(const State& state) { return state.is_bare_; }
  static void make_bare(State& state) { state.is_bare_ = true; }
};

}  // namespace relight::detail
