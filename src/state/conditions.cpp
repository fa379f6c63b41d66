#include "state/conditions.hpp"

#include "base/text.hpp"
#include "state/difference.hpp"
#include "state/json.hpp"
#include "state/walk.hpp"

namespace relight::detail {

void declare_conditions(const Entry& entry, const Value::Map& current) {
  const std::optional<Value> stored = entry.exchange(current);
  if (!stored) return;
  Sink& sink = Walk::of(entry).sink();
  for (const std::string& change : changed_conditions(stored->map(), current))
    sink.note_inexact(change);
  if (is_free_of_ranks(stored->map()) && current.contains(condition::streams))
    sink.note_same_streams();
}

std::vector<std::string> changed_conditions(const Value::Map& stored, const Value::Map& current) {
  const auto text = [](const std::optional<Value>& value) {
    return value ? abbreviate(*value) : "none";
  };
  std::vector<std::string> changes;
  for (const auto& [name, before, after] : differences(stored, current)) {
    if (name != condition::drew_outside_streams)
      changes.push_back(cat(name, " was ", text(before), " and is now ", text(after)));
  }
  return changes;
}

bool is_free_of_ranks(const Value::Map& stored) {
  return stored.contains(condition::streams) && !stored.contains(condition::drew_outside_streams);
}

}  // namespace relight::detail
