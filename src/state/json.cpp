#include "state/json.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <deque>
#include <memory>

#include "base/text.hpp"
#include "relight/error.hpp"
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

void encode(const Value& value, Dialect dialect, Json& json) {
  if (value.type() == Value::Type::list) {
    json = Json::array();
    for (const Value& item : value.list()) encode(item, dialect, json.emplace_back());
  } else if (value.type() == Value::Type::map) {
    json = Json::object();
    for (const auto& [key, item] : value.map())
      encode(item, dialect, json[encode_key(key, dialect)]);
  } else {
    json = encode_scalar(value);
  }
}

/// Json's destructor makes a list of all items, and ends the process if there is no memory for it.
void take_apart(Json* json) {
  if (!json->is_structured()) return;
  for (Json& item : *json) take_apart(&item);
  json->clear();
}

std::string dump(const Value& value, Dialect dialect, int indent = -1, bool only_ascii = false) {
  Json json;
  const std::unique_ptr<Json, decltype(&take_apart)> guard(&json, take_apart);
  encode(value, dialect, json);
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
  static Value parse(std::string_view text, Dialect dialect) {
    ValueBuilder builder(dialect);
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
    if (dialect_ == Dialect::tagged) {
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

  explicit ValueBuilder(Dialect dialect) : dialect_(dialect) {}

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
  std::deque<Open> open_;
  Value result_;
};

}  // namespace

void check_nesting(const Value& value) { check_nesting(value, 0); }

std::string to_json(const Value& value) { return dump(value, Dialect::tagged); }

Value from_json(std::string_view text) {
  try {
    return ValueBuilder::parse(text, Dialect::tagged);
  } catch (const UsageError& error) {
    throw DamagedError(cat("malformed JSON: ", error.what()));
  }
}

std::string to_plain_json(const Value& value, int indent) {
  const std::string text = dump(value, Dialect::plain, indent);
  // JSON lets some characters stand that a terminal would act on.
  const auto is_printable = [](std::string line) {
    std::erase(line, '\n');
    return printable(line) == line;
  };
  return is_printable(text) ? text : dump(value, Dialect::plain, indent, /*only_ascii=*/true);
}

Value from_plain_json(std::string_view text) { return ValueBuilder::parse(text, Dialect::plain); }

std::string abbreviate(const Value& value) {
  if (value.type() == Value::Type::real && !std::isfinite(value.real())) return cat(value.real());
  constexpr std::size_t longest = 80;
  const std::string text = to_json(value);
  return printable(text.substr(0, longest)) + (text.size() > longest ? "..." : "");
}

}  // namespace relight::detail
