#pragma once

#include <string>
#include <string_view>

namespace relight::detail {

/// A config file as editors save it, as plain JSON in UTF-8. Comments and trailing commas turn
/// into spaces, so that errors keep their lines and columns. `NaN` and `Infinity` turn into tags.
/// Throws UsageError.
std::string to_strict_json(std::string_view bytes);

}  // namespace relight::detail
