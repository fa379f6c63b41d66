#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/texts.hpp"
#include "relight/state.hpp"
#include "state/declared.hpp"
#include "state/device.hpp"
#include "state/launch.hpp"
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
  /// Whether the load is to leave this entry as it is.
  virtual bool excludes(const std::string& /*name*/) { return false; }
  /// Whether the file has a tensor or a value of this name for this rank.
  virtual bool holds(const std::string& /*name*/) { return false; }
  virtual std::optional<StoredTensor> stored(const std::string& /*name*/) { return std::nullopt; }
  /// The same for all tensors that shared their memory when they were saved. Empty if none did.
  virtual std::string stored_alias(const std::string& /*name*/) { return {}; }
  /// A record of the file's, for this rank, without declaring it.
  virtual const Value* stored_record(const std::string& /*name*/) { return nullptr; }
  virtual std::vector<std::string> stored_names(const std::string& /*prefix*/) { return {}; }
  virtual void on_loaded(std::function<void()>&& /*apply*/) {}
  virtual void note_inexact(const std::string& /*reason*/) {}
  virtual void note_overwritten_setting(const std::string& /*change*/) {}

  /// What kind of load this is.
  struct Terms {
    bool lenient_about_world = false;
    bool lenient_about_keys = false;
    bool lenient_about_dtypes = false;
    bool has_renames = false;
    bool takes_new_settings = false;
    /// The world size that saved the file, if this is another one. Else 0.
    int resized_from = 0;
    int rank = 0;
    int world_size = 1;
  };
  Terms terms;
  /// Per-rank entries come from this saved rank, if it is set. Only for an object that
  /// `reads_all_ranks`, and after a lenient resize.
  std::optional<std::size_t> source_rank;
  /// The file's streams and the state's make the number of ranks irrelevant.
  virtual void note_same_streams() {}

  /// Null but for a Run's state.
  Launch* launch = nullptr;
  /// Whether a save keeps all copies of a replicated tensor that turn out to differ.
  bool compares_replicas = true;
  /// Only a save does, and no walk that looks for generators.
  bool wants_tensors = false;
  /// What a save knows that it leaves out. It warns of each, and so does the load.
  std::vector<std::string> gaps;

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

  /// The place for what the library keeps about an object, under the reserved name `kind`. It is
  /// per rank, since ranks may hold different parts. Ranks that the file lacks get rank 0's.
  Entry companion(const Entry& entry, const std::string& kind);
  /// Runs `declare` on what a saved rank had, so names that are taken may be used again.
  void as_saved_rank(std::size_t rank, const std::function<void()>& declare);

  /// For a tensor that is not stored, so that `Entry::beside` still finds it.
  void name_only(const Entry& entry, const TensorView& tensor) {
    remember(entry, checked(tensor), entry.placement().value_or(Placement::replicated()));
  }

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
  void remember(const Entry& entry, const TensorView& tensor, const Placement& placement);

  Sink* sink_ = nullptr;
  TextSet names_;
  std::map<std::string, Tracked> companions_;
  Locator locator_;
  std::vector<std::function<void()>> deferred_;
  /// The last error that was given an entry's name, so that enclosing entries do not add theirs.
  std::string named_error_;
};

/// For people: `model.blocks.0.attn.weight`, with nothing escaped.
std::string label_of(const Entry& entry);

/// What `State` keeps from its users.
struct StateAccess {
  static const std::vector<Tracked>& tracked(const State& state) { return state.tracked_; }
  static std::vector<Tracked>& tracked(State& state) { return state.tracked_; }
  static std::shared_ptr<Checkpointer>& checkpointer(const State& state) {
    return state.checkpointer_;
  }
  static std::shared_ptr<Launch>& launch(State& state) { return state.launch_; }
  static Launch* launch(const State& state) { return state.launch_.get(); }
  /// A bare state is data, not a job's: it leaves out the process-wide generators.
  static bool is_bare(const State& state) { return state.is_bare_; }
  static void make_bare(State& state) { state.is_bare_ = true; }
};

}  // namespace relight::detail
