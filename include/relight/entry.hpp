#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "relight/generator.hpp"
#include "relight/tensor.hpp"
#include "relight/value.hpp"

namespace relight {

class Entry;

namespace detail {
class Walk;
struct Tracked;
void keep_alive(const Entry& entry, std::shared_ptr<const void> object);
/// Declares a number, which may be a setting, and returns what a load is to assign.
std::optional<Value> exchange_number(const Entry& entry, const Value& current);
}  // namespace detail

/// Says how objects of type T are tracked. Specialize it for a type that you cannot change, with
/// `static void declare(T& object, const Entry& entry)`. A type that only refers to its state,
/// as a pointer does, also sets `static constexpr bool is_handle = true`: temporaries of it can
/// then be tracked.
template <class T>
struct Adapter;

namespace detail {
template <class T>
concept IsHandle = Adapter<std::remove_cvref_t<T>>::is_handle;
template <class T>
concept Trackable = std::is_lvalue_reference_v<T> || IsHandle<T>;
}  // namespace detail

/// Gives the type and the global shape of a tensor in the file.
struct StoredTensor {
  DType dtype = DType::float32;
  Shape shape{};
};

/// An Entry is a named place in the state, on which an object declares what it holds. It is valid
/// only during the save or load that made it.
///
/// The same declarations serve saving and loading. They must not communicate, and while loading
/// they must not change the object, since the file may yet be refused. What they throw is thrown on
/// every rank.
class Entry {
 public:
  /// Returns the place below this one. Nested keys are joined by dots, and a key may be any bytes.
  Entry operator[](std::string_view key) const;
  Entry operator[](std::nullptr_t) const = delete;  // what `entry[0]` would mean
  /// Returns the same place, with another placement for it and all below it.
  [[nodiscard]] Entry with(Placement placement) const;

  /// Returns the same place, for tensors that change only in the optimizer's step. An overlapped
  /// save copies those late, and a load is not exact if two of them have been tied or untied since.
  [[nodiscard]] Entry steady() const;

  /// Declares anything that State::track accepts. A variable must outlive the save or load.
  template <class T>
  void track(T&& object) const {
    static_assert(detail::Trackable<T>, "a load into a temporary would be lost");
    name_errors([&] { Adapter<std::remove_cvref_t<T>>::declare(std::forward<T>(object), *this); });
  }

  /// Declares a value. While saving, it stores `current` and returns nothing. While loading, it
  /// returns the file's value, if there is one. Check that now, and assign it in `on_loaded`.
  [[nodiscard]] std::optional<Value> exchange(Value current) const;

  [[nodiscard]] bool loading() const;
  /// Describes the tensor that the file holds here, for state that is allocated on demand. It
  /// returns nothing while saving.
  [[nodiscard]] std::optional<StoredTensor> stored() const;
  /// Lists the keys below this place in the file, sorted, as they are after any key mapping.
  [[nodiscard]] std::vector<std::string> stored_keys() const;
  /// Runs `apply` once every rank has accepted the file and every tensor is verified.
  void on_loaded(std::function<void()> apply) const;
  /// Tells the load's report that the run will not go on exactly as the saved one would have.
  void note_inexact(std::string_view reason) const;

  /// Runs `declare` after all tracked objects have declared theirs, so that `beside` sees them.
  void declare_last(std::function<void()> declare) const;
  /// Returns a place for state that goes with a tracked tensor, as moments go with a parameter, or
  /// nothing if `parameter` is not tracked. The place lies below this one and is named after that
  /// tensor. If `parameter` is a slice of it, or it is a shard itself, tensors declared there are
  /// sharded alike.
  [[nodiscard]] std::optional<Entry> beside(const TensorView& parameter) const;

  /// Returns the placement in force here, unless it was left to the type of the object.
  [[nodiscard]] std::optional<Placement> placement() const;
  /// Returns the name that reports and the file's index show, such as `model/blocks.0.attn.weight`.
  [[nodiscard]] std::string name() const;

 private:
  friend class detail::Walk;
  friend struct Adapter<TensorView>;
  friend struct Adapter<ShardedTensor>;
  friend struct Adapter<std::shared_ptr<Generator>>;
  friend void detail::keep_alive(const Entry& entry, std::shared_ptr<const void> object);

  Entry(detail::Walk& walk, const detail::Tracked& tracked) : walk_(&walk), tracked_(&tracked) {}
  void name_errors(const std::function<void()>& action) const;

  [[nodiscard]] std::optional<std::string> stored_key() const;

  detail::Walk* walk_;
  const detail::Tracked* tracked_;
  std::optional<std::string> key_;
  std::optional<Placement> placement_;
  bool steady_ = false;
};

/// Derive from this to make an object of your own part of the state.
class Stateful {
 public:
  virtual ~Stateful() = default;
  /// Is called at every save and load, on the caller's thread, and declares all that the object
  /// holds. An example is `entry["count"].track(count_);`.
  virtual void declare(const Entry& entry) = 0;
};

template <>
struct Adapter<TensorView> {
  static constexpr bool is_handle = true;
  static void declare(const TensorView& tensor, const Entry& entry);
};

template <>
struct Adapter<ShardedTensor> {
  static constexpr bool is_handle = true;
  static void declare(const ShardedTensor& tensor, const Entry& entry);
};

template <>
struct Adapter<std::shared_ptr<Generator>> {
  static constexpr bool is_handle = true;
  static void declare(const std::shared_ptr<Generator>& generator, const Entry& entry);
};

template <std::derived_from<Generator> T>
struct Adapter<T> {
  static void declare(T& generator, const Entry& entry) {
    entry.track(std::shared_ptr<Generator>(std::shared_ptr<void>(), &generator));
  }
};

template <std::derived_from<Stateful> T>
struct Adapter<T> {
  static void declare(Stateful& object, const Entry& entry) { object.declare(entry); }
};

template <detail::Plain T>
struct Adapter<T> {
  static void declare(T& variable, const Entry& entry) {
    const auto stored = std::is_arithmetic_v<T>
                            ? detail::exchange_number(entry, Value::of(variable))
                            : entry.exchange(Value::of(variable));
    if (stored) {
      entry.on_loaded([&variable, loaded = stored->template as<T>()] { variable = loaded; });
    }
  }
};

namespace detail {
[[noreturn]] void throw_null_pointer();
}  // namespace detail

template <class T>
struct Adapter<std::shared_ptr<T>> {
  static constexpr bool is_handle = true;
  static void declare(const std::shared_ptr<T>& pointer, const Entry& entry) {
    if (!pointer) detail::throw_null_pointer();
    if constexpr (std::derived_from<T, Generator>) {
      entry.track(std::shared_ptr<Generator>(pointer));
    } else {
      detail::keep_alive(entry, pointer);
      entry.track(*pointer);
    }
  }
};

}  // namespace relight
