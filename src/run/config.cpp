#include "relight/config.hpp"

#include <charconv>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "run/config_text.hpp"
#include "state/json.hpp"
#include "store/directory.hpp"

namespace relight {
namespace {

using detail::cat;
using detail::quote;
using Type = Value::Type;

struct Child {
  std::string name;
  const Value* value;
};

std::vector<Child> children_of(const Value& parent) {
  std::vector<Child> children;
  if (parent.type() == Type::map) {
    for (const auto& [key, item] : parent.map()) children.push_back({key, &item});
  }
  for (std::size_t i = 0; parent.type() == Type::list && i < parent.list().size(); ++i) {
    const Value& item = parent.list()[i];
    children.push_back({std::to_string(i), &item});
    const Value* type = item.type() == Type::map ? item.find("type") : nullptr;
    if (type != nullptr && type->type() == Type::string)
      children.push_back({type->string(), &item});
  }
  return children;
}

/// Names may have dots of their own, so every way of reading `rest` is followed.
void find_all(const Value& parent, std::string_view path, std::string_view rest,
              std::vector<const Value*>& found, std::string& complaint) {
  std::vector<std::string> names;
  bool went_on = false;
  for (const Child& child : children_of(parent)) {
    names.push_back(child.name);
    if (rest == child.name) found.push_back(child.value);
    if (!rest.starts_with(child.name + ".")) continue;
    went_on = true;
    find_all(*child.value, path, rest.substr(child.name.size() + 1), found, complaint);
  }
  if (went_on) return;
  const std::string_view known = path.substr(0, path.size() - rest.size());
  complaint = cat(known.empty() ? "the top" : quote(known.substr(0, known.size() - 1)), " has ",
                  names.empty() ? "nothing below it" : detail::list_some(names));
}

std::optional<Value> parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  if (const auto integer = detail::parse_integer(text)) return *integer;
  const char* end = text.data() + text.size();
  if (text.find_first_not_of("0123456789") == std::string_view::npos) {
    std::uint64_t large = 0;
    if (std::from_chars(text.data(), end, large).ec == std::errc()) return large;
  }
  double number = 0;
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  return error == std::errc() && stop == end ? std::optional<Value>(number) : std::nullopt;
}

Value parse_loosely(const std::string& text) {
  if (text == "True" || text == "False") return text == "True";
  if (text == "None") return {};
  if (auto number = parse_number(text)) return *std::move(number);
  try {
    return detail::from_plain_json(text);
  } catch (const UsageError&) {
    return text;
  }
}

/// What is there says how to read the text: `name=007` stays a string, and `lr=fast` is a mistake.
Value parse_like(const Value& old, const std::string& text) {
  const auto is_number = [](const Value& value) {
    return value.type() == Type::integer || value.type() == Type::real;
  };
  Value given = parse_loosely(text);
  if (old.type() == Type::string) return given.type() == Type::string ? given : text;
  if (old.type() == Type::real && given.type() == Type::integer)
    return static_cast<double>(given.integer());
  if (old.type() == Type::integer && given.type() == Type::real &&
      std::abs(given.real()) < 0x1p53 && std::trunc(given.real()) == given.real()) {
    return static_cast<std::int64_t>(given.real());  // steps=1e5
  }
  const bool beyond_int64 = given.type() == Type::string && parse_number(text);
  if (old.is_null() || given.is_null() || given.type() == old.type() ||
      (is_number(old) && (is_number(given) || beyond_int64))) {
    return given;
  }
  throw UsageError(cat(quote(text), " is not of the kind of ", detail::abbreviate(old)));
}

}  // namespace

Config Config::read(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  const std::optional<std::string> bytes = detail::read_if_present(file);
  if (!bytes) detail::throw_io("read the config", file, ENOENT);
  Config config{.file = std::filesystem::absolute(file)};
  try {
    if (bytes->empty()) throw UsageError("it is empty");
    config.values = detail::from_plain_json(detail::to_strict_json(*bytes));
    if (config.values.type() != Type::map) throw UsageError("it must hold a JSON object");
  } catch (const UsageError&) {
    detail::rethrow_with("cannot read the config " + quote(file));
  }
  for (const std::string& assignment : overrides) config.set(assignment);
  return config;
}

void Config::set(const std::string& assignment) {
  try {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string::npos) throw UsageError("write it as path=value");
    auto& target = const_cast<Value&>(at(assignment.substr(0, equals)));
    target = parse_like(target, assignment.substr(equals + 1));
  } catch (const UsageError&) {
    detail::rethrow_with("cannot apply " + quote(assignment));
  }
  overrides.push_back(assignment);
}

const Value& Config::at(std::string_view path) const {
  std::vector<const Value*> found;
  std::string complaint;
  find_all(values, path, path, found, complaint);
  if (found.empty()) throw UsageError(cat("the config has no ", quote(path), ": ", complaint));
  if (found.size() > 1) {
    throw UsageError(cat(quote(path), " matches ", found.size(),
                         " places in the config; address list items by index"));
  }
  return *found.front();
}

}  // namespace relight
