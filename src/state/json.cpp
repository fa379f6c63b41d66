#include "state/json.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "base/text.hpp"
#include "relight/error.hpp"

namespace relight::detail {
namespace {

using Json = nlohmann::json;

constexpr int deepest_value = 100;
/// The file's documents wrap a few levels around the caller's values.
constexpr int deepest_document = deepest_value + 16;

void check_nesting(const Value& value, int depth) {
  if (depth > deepest_value) throw UsageError(cat("nested deeper than ", deepest_value, " levels"));
  if (value.type() == Value::Type::list) {
    for (const Value& item : value.list()) check_nesting(item, depth + 1);
  } else if (value.type() == Value::Type::map) {
    for (const auto& [key, item] : value.map()) check_nesting(item, depth + 1);
  }
}

Json tagged(const char* tag, const std::string& text) { return Json::object({{tag, text}}); }

Json encode_real(double number) {
  if (std::isnan(number)) return tagged("$float", "nan");
  if (std::isinf(number)) return tagged("$float", number > 0 ? "inf" : "-inf");
  return number;
}

enum class Dialect { tagged, plain };

std::string encode_key(const std::string& key, Dialect dialect) {
  if (!is_utf8(key)) return "$x" + to_hex(key);
  return key.starts_with('$') && dialect == Dialect::tagged ? "$" + key : key;
}

Json encode(const Value& value, Dialect dialect) {
  switch (value.type()) {
    case Value::Type::null:
      return nullptr;
    case Value::Type::boolean:
      return value.boolean();
    case Value::Type::integer:
      return value.integer();
    case Value::Type::real:
      return encode_real(value.real());
    case Value::Type::string:
      if (is_utf8(value.string())) return value.string();
      return tagged("$text", to_hex(value.string()));
    case Value::Type::bytes:
      return tagged("$bytes", to_hex(std::string(value.bytes().begin(), value.bytes().end())));
    case Value::Type::list: {
      Json array = Json::array();
      for (const Value& item : value.list()) array.push_back(encode(item, dialect));
      return array;
    }
    case Value::Type::map:
      break;
  }
  Json object = Json::object();
  for (const auto& [key, item] : value.map())
    object[encode_key(key, dialect)] = encode(item, dialect);
  return object;
}

std::string decode_hex(std::string_view hex) {
  auto bytes = from_hex(hex);
  if (!bytes) throw DamagedError("malformed hexadecimal digits in JSON");
  return *std::move(bytes);
}

std::string decode_key(const std::string& key) {
  if (!key.starts_with('$')) return key;
  if (key.starts_with("$$")) return key.substr(1);
  if (key.starts_with("$x")) return decode_hex(key.substr(2));
  throw DamagedError(cat("unknown JSON tag ", quote(key)));
}

std::optional<Value> decode_tagged(const Json& object) {
  if (object.size() != 1 || !object.front().is_string()) return std::nullopt;
  const std::string& tag = object.begin().key();
  const auto& text = object.front().get_ref<const std::string&>();
  if (tag == "$text") return decode_hex(text);
  if (tag == "$bytes") {
    const std::string bytes = decode_hex(text);
    return Value::Bytes(bytes.begin(), bytes.end());
  }
  if (tag != "$float") return std::nullopt;
  if (text == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (text == "inf") return std::numeric_limits<double>::infinity();
  if (text == "-inf") return -std::numeric_limits<double>::infinity();
  return std::nullopt;
}

Value decode(const Json& json, Dialect dialect, int depth) {
  if (depth > deepest_document) throw DamagedError("JSON is nested too deeply");
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return json.get<std::uint64_t>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_array()) {
    Value::List list;
    list.reserve(json.size());
    for (const Json& item : json) list.push_back(decode(item, dialect, depth + 1));
    return list;
  }
  if (!json.is_object()) return {};
  const bool tagged = dialect == Dialect::tagged;
  if (auto special = tagged ? decode_tagged(json) : std::nullopt) return *std::move(special);
  Value::Map map;
  for (const auto& [key, item] : json.items())
    map[tagged ? decode_key(key) : key] = decode(item, dialect, depth + 1);
  return map;
}

}  // namespace

void check_nesting(const Value& value) { check_nesting(value, 0); }

std::string to_json(const Value& value) { return encode(value, Dialect::tagged).dump(); }

Value from_json(std::string_view text) {
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) throw DamagedError("malformed JSON");
  return decode(json, Dialect::tagged, 0);
}

std::string to_plain_json(const Value& value, int indent) {
  return encode(value, Dialect::plain).dump(indent);
}

Value from_plain_json(std::string_view text) {
  std::vector<std::set<std::string>> open_objects;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& token) {
    if (depth > deepest_value)
      throw UsageError(cat("nested deeper than ", deepest_value, " levels"));
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key &&
        !open_objects.back().insert(token.get<std::string>()).second) {
      throw UsageError(cat("the key ", quote(token.get<std::string>()), " is given twice"));
    }
    return true;
  };
  try {
    return decode(Json::parse(text, watch), Dialect::plain, 0);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw UsageError(printable(message.substr(message.find("] ") + 2, 300)));
  }
}

std::string abbreviate(const Value& value) {
  if (value.type() == Value::Type::real && !std::isfinite(value.real())) return cat(value.real());
  constexpr std::size_t longest = 80;
  const std::string text = to_json(value);
  return printable(text.substr(0, longest)) + (text.size() > longest ? "..." : "");
}

}  // namespace relight::detail
