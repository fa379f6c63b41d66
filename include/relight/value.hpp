#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace relight {

class Value;

namespace detail {
/// How a plain C++ type becomes a Value and comes back.
template <class T>
struct ValueCodec;

template <class T>
concept Plain = requires(const Value& value) { ValueCodec<T>::read(value); };
}  // namespace detail

/// A Value holds small data that is not a tensor: null, a bool, an int64, a double, a string,
/// bytes, a list or a map. A copy is deep. It comes back from a file bit for bit, and
/// docs/format.md has the limits on its size and depth.
class Value {
 public:
  using Bytes = std::vector<std::uint8_t>;
  using List = std::vector<Value>;
  using Map = std::map<std::string, Value, std::less<>>;
  enum class Type { null, boolean, integer, real, string, bytes, list, map };

  Value() = default;
  Value(std::nullptr_t) {}
  Value(const char* text) : data_(std::string(text)) {}
  Value(std::string_view text) : data_(std::string(text)) {}
  Value(std::string text) : data_(std::move(text)) {}
  Value(Bytes bytes) : data_(std::move(bytes)) {}
  Value(List list) : data_(std::move(list)) {}
  Value(Map map) : data_(std::move(map)) {}
  template <std::same_as<bool> T>
  Value(T flag) : data_(flag) {}
  template <std::floating_point T>
    requires(sizeof(T) <= sizeof(double))
  Value(T number) : data_(static_cast<double>(number)) {}
  /// An unsigned number beyond int64 is kept as its decimal string; `as` turns it back.
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Value(T number) : data_(static_cast<std::int64_t>(number)) {
    if (!std::in_range<std::int64_t>(+number)) data_ = std::to_string(number);
  }

  /// Converts any plain type: the above, enums, and optionals, vectors and string-keyed maps of
  /// them.
  template <detail::Plain T>
  static Value of(const T& variable) {
    return detail::ValueCodec<T>::write(variable);
  }

  /// Converts to a plain type. It throws IncompatibleError rather than lose anything, so 0.9 is no
  /// int.
  template <detail::Plain T>
  [[nodiscard]] T as() const {
    return detail::ValueCodec<T>::read(*this);
  }

  [[nodiscard]] Type type() const { return static_cast<Type>(data_.index()); }
  [[nodiscard]] bool is_null() const { return type() == Type::null; }

  /// These throw IncompatibleError if the value is of another type.
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] std::int64_t integer() const;
  /// Also accepts an integer that a double holds exactly.
  [[nodiscard]] double real() const;
  [[nodiscard]] const std::string& string() const;
  [[nodiscard]] const Bytes& bytes() const;
  [[nodiscard]] const List& list() const;
  [[nodiscard]] const Map& map() const;
  [[nodiscard]] List& list();
  [[nodiscard]] Map& map();

  /// These return a map's item. `at` throws IncompatibleError where `find` returns null.
  [[nodiscard]] const Value& at(std::string_view key) const;
  [[nodiscard]] const Value* find(std::string_view key) const;
  void at(std::nullptr_t) const = delete;  // what `at(0)` would mean
  void find(std::nullptr_t) const = delete;

  /// Two values are equal if they have the same type and content. NaN equals NaN, and 0.0 differs
  /// from -0.0.
  bool operator==(const Value& other) const;

 private:
  std::variant<std::monostate, bool, std::int64_t, double, std::string, Bytes, List, Map> data_;
};

namespace detail {

[[noreturn]] void throw_not_a(std::string_view expected, const Value& found);
std::uint64_t read_uint64(const Value& value);

template <>
struct ValueCodec<Value> {
  static Value write(const Value& value) { return value; }
  static Value read(const Value& value) { return value; }
};

template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= sizeof(double))
struct ValueCodec<T> {
  static Value write(T number) { return number; }
  static T read(const Value& value) {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::same_as<T, bool>) {
      return value.boolean();
    } else if constexpr (std::floating_point<T>) {
      const double number = value.real();
      if (std::isfinite(number) &&
          (std::abs(number) > Limits::max() || static_cast<T>(number) != number)) {
        throw_not_a("a number that a float holds exactly", value);
      }
      return static_cast<T>(number);
    } else if constexpr (std::is_unsigned_v<T> && sizeof(T) == sizeof(std::uint64_t)) {
      return read_uint64(value);
    } else {
      const std::int64_t number = value.integer();
      if (std::cmp_less(number, +Limits::min()) || std::cmp_greater(number, +Limits::max())) {
        throw_not_a("an integer in the range of the variable", value);
      }
      return static_cast<T>(number);
    }
  }
};

template <class T>
  requires std::is_enum_v<T>
struct ValueCodec<T> {
  using Number = std::underlying_type_t<T>;
  static Value write(T choice) { return static_cast<Number>(choice); }
  static T read(const Value& value) { return static_cast<T>(value.as<Number>()); }
};

template <>
struct ValueCodec<std::string> {
  static Value write(const std::string& text) { return text; }
  static std::string read(const Value& value) { return value.string(); }
};

template <>
struct ValueCodec<Value::Bytes> {
  static Value write(const Value::Bytes& bytes) { return bytes; }
  static Value::Bytes read(const Value& value) { return value.bytes(); }
};

template <Plain T>
struct ValueCodec<std::optional<T>> {
  static Value write(const std::optional<T>& item) { return item ? Value::of(*item) : Value(); }
  static std::optional<T> read(const Value& value) {
    if (value.is_null()) return std::nullopt;
    return value.as<T>();
  }
};

template <Plain T>
struct ValueCodec<std::vector<T>> {
  static Value write(const std::vector<T>& items) {
    Value::List list;
    list.reserve(items.size());
    for (const auto& item : items) list.push_back(Value::of<T>(item));
    return list;
  }
  static std::vector<T> read(const Value& value) {
    std::vector<T> items;
    items.reserve(value.list().size());
    for (const Value& item : value.list()) items.push_back(item.as<T>());
    return items;
  }
};

template <Plain T, class Order>
struct ValueCodec<std::map<std::string, T, Order>> {
  static Value write(const std::map<std::string, T, Order>& items) {
    Value::Map map;
    for (const auto& [key, item] : items) map.emplace(key, Value::of(item));
    return map;
  }
  static std::map<std::string, T, Order> read(const Value& value) {
    std::map<std::string, T, Order> items;
    for (const auto& [key, item] : value.map()) items.emplace(key, item.template as<T>());
    return items;
  }
};

}  // namespace detail
}  // namespace relight
