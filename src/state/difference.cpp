#include "state/difference.hpp"

#include <set>

namespace relight::detail {
namespace {

std::optional<Value> copy_of(const Value* value) {
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

void compare(const std::string& path, const Value* before, const Value* after,
             std::vector<Difference>& found) {
  const bool alike = before != nullptr && after != nullptr && before->type() == after->type();
  if (alike && *before == *after) return;
  const std::string prefix = path.empty() ? "" : path + ".";
  if (alike && before->type() == Value::Type::map) {
    std::set<std::string> keys;
    for (const Value* side : {before, after}) {
      for (const auto& [key, item] : side->map()) keys.insert(key);
    }
    for (const std::string& key : keys)
      compare(prefix + key, before->find(key), after->find(key), found);
  } else if (alike && before->type() == Value::Type::list &&
             before->list().size() == after->list().size() &&
             before->list().front().type() == Value::Type::map) {
    for (std::size_t i = 0; i < before->list().size(); ++i) {
      compare(prefix + std::to_string(i), &before->list()[i], &after->list()[i], found);
    }
  } else {
    found.push_back({path, copy_of(before), copy_of(after)});
  }
}

}  // namespace

std::vector<Difference> differences(const Value& before, const Value& after) {
  std::vector<Difference> found;
  compare("", &before, &after, found);
  return found;
}

}  // namespace relight::detail
