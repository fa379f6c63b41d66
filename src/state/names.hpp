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

/// The library's records about the tracked objects. docs/format.md says what each holds.
namespace record {
inline constexpr const char* notes = "relight.notes";
inline constexpr const char* versions = "relight.versions";
inline constexpr const char* settings = "relight.settings";
inline constexpr const char* gaps = "relight.gaps";
}  // namespace record

/// Whether it is one of those. They describe the state, and are no part of it.
bool is_record(std::string_view name);
/// Records, and a Run's and a front end's own values. Either side of a load may lack them.
bool is_bookkeeping(std::string_view name);

}  // namespace relight::detail
