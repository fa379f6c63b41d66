#pragma once

#include <filesystem>
#include <string_view>

#include "relight/value.hpp"

// events.jsonl: the run's history, for people. No decision is ever taken from it.
namespace relight::detail {

/// Only for the holder of the lock.
void append_event(const std::filesystem::path& directory, std::string_view event,
                  Value::Map fields);

struct History {
  /// Maps, each with an `event` and a `time`.
  Value::List events;
  /// As a kill in the middle of a write leaves them.
  std::size_t broken_lines = 0;
};

History read_history(const std::filesystem::path& directory);

}  // namespace relight::detail
