#include "relight/value.hpp"

#include <charconv>

#include "base/text.hpp"
#include "relight/error.hpp"
#include "state/json.hpp"

namespace relight {
namespace {

template <class T, class Data>
auto& expect(Data& data, std::string_view expected, const Value& value) {
  auto* held = std::get_if<T>(&data);
  if (held == nullptr) detail::throw_not_a(expected, value);
  return *held;
}

}  // namespace

bool Value::boolean() const { return expect<bool>(data_, "true or false", *this); }
std::int64_t Value::integer() const { return expect<std::int64_t>(data_, "an integer", *this); }
const std::string& Value::string() const { return expect<std::string>(data_, "a string", *this); }
const Value::Bytes& Value::bytes() const { return expect<Bytes>(data_, "bytes", *this); }
const Value::List& Value::list() const { return expect<List>(data_, "a list", *this); }
const Value::Map& Value::map() const { return expect<Map>(data_, "a map", *this); }
Value::List& Value::list() { return expect<List>(data_, "a list", *this); }
Value::Map& Value::map() { return expect<Map>(data_, "a map", *this); }

double Value::real() const {
  constexpr std::int64_t exact = std::int64_t{1} << 53;
  if (type() == Type::integer && integer() >= -exact && integer() <= exact) {
    return static_cast<double>(integer());
  }
  return expect<double>(data_, "a floating-point number", *this);
}

const Value* Value::find(std::string_view key) const {
  const auto found = map().find(key);
  return found == map().end() ? nullptr : &found->second;
}

const Value& Value::at(std::string_view key) const {
  const Value* item = find(key);
  if (item == nullptr) detail::throw_not_a(detail::cat("a map with ", detail::quote(key)), *this);
  return *item;
}

bool Value::operator==(const Value& other) const {
  if (type() != Type::real || other.type() != Type::real) return data_ == other.data_;
  const double left = real();
  const double right = other.real();
  if (std::isnan(left)) return std::isnan(right);
  return left == right && std::signbit(left) == std::signbit(right);
}

namespace detail {

void throw_not_a(std::string_view expected, const Value& found) {
  throw IncompatibleError(cat("expected ", expected, ", found ", abbreviate(found)));
}

std::uint64_t read_uint64(const Value& value) {
  if (value.type() == Value::Type::integer && value.integer() >= 0) {
    return static_cast<std::uint64_t>(value.integer());
  }
  if (value.type() == Value::Type::string) {
    const std::string& text = value.string();
    std::uint64_t number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    if (Value(number) == value) return number;
  }
  throw_not_a("an integer that is not negative", value);
}

}  // namespace detail
}  // namespace relight
