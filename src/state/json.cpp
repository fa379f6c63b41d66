#include "state/json.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <deque>
#include <memory>

#include "base/crc.hpp"
#include "base/text.hpp"
#include "relight/error.hpp"
#include "state/bulk.hpp"
#include "state/limits.hpp"

namespace relight::detail {
namespace {

using Json = nlohmann::json;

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

Json encode_scalar(const Value& value) {
  switch (value.type()) {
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
    default:
      return nullptr;
  }
}

struct Encoder {
  Dialect dialect = Dialect::tagged;
  /// If it is null, large values stay in the JSON.
  std::string* bulk = nullptr;

  void encode(const Value::Map& values, Json& json) const {
    json = Json::object();
    for (const auto& [key, item] : values) encode(item, json[encode_key(key, dialect)]);
  }

  void encode(const Value& value, Json& json) const {
    if (const std::string_view type = bulk != nullptr ? bulk_type_of(value) : ""; !type.empty()) {
      const std::size_t offset = bulk->size();
      append_bulk(value, *bulk);
      json["$bulk"] = Json::array({std::string(type), offset, bulk->size() - offset});
    } else if (value.type() == Value::Type::list) {
      json = Json::array();
      for (const Value& item : value.list()) encode(item, json.emplace_back());
    } else if (value.type() == Value::Type::map) {
      encode(value.map(), json);
    } else {
      json = encode_scalar(value);
    }
  }
};

/// Json's destructor makes a list of all items, and ends the process if there is no memory for it.
void take_apart(Json* json) {
  if (!json->is_structured()) return;
  for (Json& item : *json) take_apart(&item);
  json->clear();
}

template <class Values>
std::string dump(const Values& values, Encoder encoder, int indent = -1, bool only_ascii = false) {
  Json json;
  const std::unique_ptr<Json, decltype(&take_apart)> guard(&json, take_apart);
  encoder.encode(values, json);
  return json.dump(indent, ' ', only_ascii);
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

std::optional<Value> decode_tagged(const Value::Map& object) {
  if (object.size() != 1 || object.begin()->second.type() != Value::Type::string)
    return std::nullopt;
  const std::string& tag = object.begin()->first;
  const std::string& text = object.begin()->second.string();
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

void untag(Value& object) {
  const auto is_marked = [](const auto& item) { return item.first.starts_with('$'); };
  if (std::ranges::none_of(object.map(), is_marked)) return;
  std::optional<Value> decoded = decode_tagged(object.map());
  if (!decoded) {
    decoded = Value::Map();
    for (auto& [key, item] : object.map()) decoded->map()[decode_key(key)] = std::move(item);
  }
  object = *std::move(decoded);
}

/// Builds a Value as the text is parsed, and so refuses deep nesting before it takes memory.
/// Throws UsageError, or DamagedError for a malformed tag.
class ValueBuilder final : public Json::json_sax_t {
 public:
  static Value parse(std::string_view text, Dialect dialect, std::string_view bulk = {}) {
    ValueBuilder builder(dialect, bulk);
    Json::sax_parse(text, &builder);
    return std::move(builder.result_);
  }

  bool null() override { return add({}); }
  bool boolean(bool flag) override { return add(flag); }
  bool number_integer(std::int64_t number) override { return add(number); }
  bool number_unsigned(std::uint64_t number) override { return add(number); }
  bool number_float(double number, const std::string& /*text*/) override { return add(number); }
  bool string(std::string& text) override { return add(text); }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }
  bool start_array(std::size_t /*size*/) override { return open(Value::List()); }
  bool end_array() override { return close(); }
  bool start_object(std::size_t /*size*/) override { return open(Value::Map()); }
  bool end_object() override {
    Value& object = open_.back().value;
    if (dialect_ == Dialect::tagged && object.map().size() == 1 && object.map().contains("$bulk")) {
      object = take_from_bulk(object.at("$bulk"));
    } else if (dialect_ == Dialect::tagged) {
      untag(object);
    } else if (object.find("$float") != nullptr && open_.size() > 1) {
      object = decode_tagged(object.map()).value_or(object);
    }
    return close();
  }
  bool key(std::string& name) override {
    Open& object = open_.back();
    const std::size_t before = object.value.map().size();
    object.next = &object.value.map().try_emplace(object.value.map().end(), name)->second;
    if (object.value.map().size() == before)
      throw UsageError(cat("the key ", quote(name), " is given twice"));
    return true;
  }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view message = error.what();
    throw UsageError(printable(message.substr(message.find("] ") + 2, 300)));
  }

 private:
  struct Open {
    Value value;
    /// In a map, the item whose key came last.
    Value* next = nullptr;
  };

  ValueBuilder(Dialect dialect, std::string_view bulk)
      : dialect_(dialect), bulk_(bulk), bulk_bytes_left_(bulk.size()) {}

  Value take_from_bulk(const Value& place) {
    using Type = Value::Type;
    if (place.type() != Type::list ||
        !std::ranges::equal(place.list(), std::array{Type::string, Type::integer, Type::integer},
                            {}, &Value::type))
      throw DamagedError("the place of a large value is malformed");
    const auto offset = static_cast<std::uint64_t>(place.list()[1].integer());
    const auto size = static_cast<std::uint64_t>(place.list()[2].integer());
    if (size > bulk_bytes_left_ || offset > bulk_.size() - size)
      throw DamagedError("a large value lies outside the bytes that hold it");
    bulk_bytes_left_ -= size;
    return read_bulk(place.list()[0].string(), bulk_.substr(offset, size));
  }

  bool add(Value value) {
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (open_.back().next != nullptr) {
      *open_.back().next = std::move(value);
    } else {
      open_.back().value.list().push_back(std::move(value));
    }
    return true;
  }

  bool open(Value container) {
    const int deepest = dialect_ == Dialect::tagged ? deepest_document : deepest_value;
    if (std::ssize(open_) > deepest)
      throw UsageError(cat("nested deeper than ", deepest_value, " levels"));
    open_.push_back({std::move(container)});
    return true;
  }

  bool close() {
    Value closed = std::move(open_.back().value);
    open_.pop_back();
    return add(std::move(closed));
  }

  Dialect dialect_;
  std::string_view bulk_;
  /// So that a short text cannot ask for the same bytes again and again.
  std::uint64_t bulk_bytes_left_;
  std::deque<Open> open_;
  Value result_;
};

}  // namespace

void check_nesting(const Value& value) { check_nesting(value, 0); }

std::string to_json(const Value& value) { return dump(value, {}); }

Document Document::of(const Value::Map& values, std::string_view what) {
  ValueSize size;
  size.add(values);
  size.check(what);
  Document document;
  document.bulk.reserve(size.bulk_bytes);
  document.json = dump(values, {.bulk = &document.bulk});
  return document;
}

std::uint32_t crc_of(const Value& value) {
  std::string bulk;
  const std::string json = dump(value, {.bulk = &bulk});
  return crc32(bulk, crc32(json));
}

Value from_json(std::string_view text, std::string_view bulk) {
  try {
    return ValueBuilder::parse(text, Dialect::tagged, bulk);
  } catch (const UsageError& error) {
    throw DamagedError(cat("malformed JSON: ", error.what()));
  }
}

std::string to_plain_json(const Value& value, int indent) {
  const std::string text = dump(value, {Dialect::plain}, indent);
  // JSON lets some characters stand that a terminal would act on.
  const auto is_printable = [](std::string line) {
    std::erase(line, '\n');
    return printable(line) == line;
  };
  return is_printable(text) ? text : dump(value, {Dialect::plain}, indent, /*only_ascii=*/true);
}

Value from_plain_json(std::string_view text) { return ValueBuilder::parse(text, Dialect::plain); }

std::string abbreviate(const Value& value) {
  if (value.type() == Value::Type::real && !std::isfinite(value.real())) return cat(value.real());
  constexpr std::size_t longest = 80;
  const std::string text = to_json(value);
  return printable(text.substr(0, longest)) + (text.size() > longest ? "..." : "");
}

}  // namespace relight::detail
