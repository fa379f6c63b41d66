#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include "state/limits.hpp"

// An entry's name is `<tracked name>` or `<tracked name>/<key>`. Both parts are escaped, so that
// the name is printable UTF-8 and a valid HDF5 path below /state.
namespace relight::detail {

/// Holds the process-wide generators. Names that start with it and a dot are the library's too.
inline constexpr std::string_view reserved_name = "relight";

std::string escape(std::string_view key);
std::string unescape(std::string_view escaped);

/// The escaped parts of an entry's name.
std::string_view tracked_part(std::string_view name);
std::optional<std::string_view> key_part(std::string_view name);

bool is_reserved(std::string_view name);

}  // namespace relight::detail
