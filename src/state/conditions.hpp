#pragma once

#include <string>
#include <vector>

#include "relight/entry.hpp"

// What the bits of a training step depend on besides the state, such as the number of threads.
namespace relight::detail {

inline constexpr std::string_view conditions_name = "relight.conditions";

namespace condition {
inline constexpr const char* streams = "streams";
/// Only if true: a rank has drawn numbers that depend on the number of ranks.
inline constexpr const char* drew_outside_streams = "drew_outside_streams";
}  // namespace condition

/// Stores them, or tells the load how the file's differ.
void declare_conditions(const Entry& entry, const Value::Map& current);

/// "threads was 4 and is now 1"
std::vector<std::string> changed_conditions(const Value::Map& stored, const Value::Map& current);

/// Whether the number of ranks makes no difference to a job with the same conditions.
bool is_free_of_ranks(const Value::Map& stored);

}  // namespace relight::detail
