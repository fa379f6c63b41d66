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
/// Throws DamagedError. `bulk` is that of a Document.
Value from_json(std::string_view text, std::string_view bulk = {});

/// As values are stored: the JSON only points to the large ones.
struct Document {
  std::string json{};
  std::string bulk{};

  /// Throws UsageError past a limit, which the message says `what` has passed.
  static Document of(const Value::Map& values, std::string_view what);
};

/// Equal for equal values.
std::uint32_t crc_of(const Value& value);

/// For people and other programs: keys are as they are, so a `$` in them is not undone by
/// `from_json`. With an `indent`, on several lines.
std::string to_plain_json(const Value& value, int indent = -1);
/// What a person wrote: the only tag is `$float`, and a key given twice is an error. Throws
/// UsageError.
Value from_plain_json(std::string_view text);

/// For messages: printable, and cut short if long.
std::string abbreviate(const Value& value);

}  // namespace relight::detail
