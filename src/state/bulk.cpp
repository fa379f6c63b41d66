#include "state/bulk.hpp"

#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "relight/error.hpp"
#include "state/limits.hpp"

namespace relight::detail {
namespace {

/// Above any generator's state, so that most files do without a bulk.
constexpr std::size_t least_bulk_bytes = 64 << 10;
constexpr std::size_t number_bytes = 8;

template <class Number>
Value::List read_numbers(std::string_view bytes) {
  if (bytes.size() % number_bytes != 0) throw DamagedError("a list of numbers is cut short");
  Value::List list;
  list.reserve(bytes.size() / number_bytes);
  for (std::size_t at = 0; at < bytes.size(); at += number_bytes) {
    Number number{};
    std::memcpy(&number, &bytes[at], number_bytes);
    list.emplace_back(number);
  }
  return list;
}

}  // namespace

std::string_view bulk_type_of(const Value& value) {
  if (value.type() == Value::Type::bytes)
    return value.bytes().size() >= least_bulk_bytes ? "bytes" : "";
  if (value.type() != Value::Type::list || value.list().size() * number_bytes < least_bulk_bytes)
    return {};
  const Value::Type type = value.list().front().type();
  if ((type != Value::Type::integer && type != Value::Type::real) ||
      !std::ranges::all_of(value.list(), [&](const Value& item) { return item.type() == type; }))
    return {};
  return type == Value::Type::real ? "float64" : "int64";
}

void append_bulk(const Value& value, std::string& bulk) {
  if (value.type() == Value::Type::bytes) {
    bulk.append(reinterpret_cast<const char*>(value.bytes().data()), value.bytes().size());
    return;
  }
  std::size_t at = bulk.size();
  bulk.resize(at + (value.list().size() * number_bytes));
  const auto put = [&](auto number) { std::memcpy(&bulk[at], &number, number_bytes); };
  for (const Value& item : value.list()) {
    item.type() == Value::Type::real ? put(item.real()) : put(item.integer());
    at += number_bytes;
  }
}

Value read_bulk(std::string_view type, std::string_view bytes) {
  if (type == "int64") return read_numbers<std::int64_t>(bytes);
  if (type == "float64") return read_numbers<double>(bytes);
  if (type != "bytes") throw DamagedError(cat("unknown type of a large value, ", quote(type)));
  const auto* first = reinterpret_cast<const std::uint8_t*>(bytes.data());
  return Value::Bytes(first, first + bytes.size());
}

void ValueSize::add(const Value& value) {
  ++least_json_bytes;
  if (!bulk_type_of(value).empty()) {
    bulk_bytes += value.type() == Value::Type::bytes ? value.bytes().size()
                                                     : value.list().size() * number_bytes;
  } else if (value.type() == Value::Type::string) {
    least_json_bytes += value.string().size();
  } else if (value.type() == Value::Type::bytes) {
    least_json_bytes += 2 * value.bytes().size();
  } else if (value.type() == Value::Type::list) {
    for (const Value& item : value.list()) add(item);
  } else if (value.type() == Value::Type::map) {
    add(value.map());
  }
}

void ValueSize::add(const Value::Map& values) {
  for (const auto& [key, item] : values) {
    least_json_bytes += key.size();
    add(item);
  }
}

void ValueSize::check(std::string_view what) const {
  const bool is_bulk = bulk_bytes > most_bulk_bytes;
  if (!is_bulk && least_json_bytes <= longest_document_bytes) return;
  throw UsageError(cat(what, " would take ", format_bytes(is_bulk ? bulk_bytes : least_json_bytes),
                       is_bulk ? " in bytes and lists of numbers" : " as JSON",
                       ", and the limit is ",
                       format_bytes(is_bulk ? most_bulk_bytes : longest_document_bytes),
                       "; keep large data in tensors"));
}

}  // namespace relight::detail
