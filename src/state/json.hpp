#pragma once

#include <string>
#include <string_view>

#include "relight/value.hpp"

// Values as strict UTF-8 JSON. What JSON lacks is written as an object with one key that starts
// with `$`; docs/format.md lists them.
namespace relight::detail {

/// Throws UsageError if `value` is nested too deeply to be read back.
void check_nesting(const Value& value);

std::string to_json(const Value& value);
/// Throws DamagedError.
Value from_json(std::string_view text);

/// For messages: printable, and cut short if long.
std::string abbreviate(const Value& value);

}  // namespace relight::detail
