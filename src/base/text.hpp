#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <locale>
#include <optional>
#include <span>
#include <sstream>
#include <string>
#include <string_view>

namespace relight::detail {

/// Streams the parts into one string, whatever the global locale.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return std::move(out).str();
}

/// The length of the UTF-8 character that `text` starts with, or 0 if it is malformed.
std::size_t utf8_length(std::string_view text);
bool is_utf8(std::string_view text);

/// Like `utf8_length`, but also 0 for characters that a terminal would act on.
std::size_t printable_length(std::string_view text);
/// Nearly all names are, which spares them the decoding.
bool is_printable_ascii(std::string_view text);
/// `text` with all that is not printable written as \xNN.
std::string printable(std::string_view text);
std::string quote(const std::filesystem::path& text);

/// "a, b, c and 7 more"
std::string list_some(std::span<const std::string> items, std::string_view separator = ", ");
/// "1 rank" or "2 ranks"
std::string count_of(std::int64_t count, std::string_view noun);
/// "1.49 GB"
std::string format_bytes(std::uint64_t bytes);
std::string format_fixed(double number, int decimals);

/// Seconds since 1970 as "2026-01-31T12:00:00Z".
std::string format_time(double unix_time);

/// The reverse. Nothing for any other text.
std::optional<double> parse_time(const std::string& text);
/// "0.25 s", "12.5 min" or "3.1 h"
std::string format_duration(double seconds);

/// Nothing unless all of `text` is a decimal int64.
std::optional<std::int64_t> parse_integer(std::string_view text);

/// "4096", "4KiB" or "1 MiB", in any case. Nothing for any other text.
std::optional<std::uint64_t> parse_bytes(std::string_view text);

std::string to_hex(std::string_view bytes);
std::optional<std::string> from_hex(std::string_view hex);

}  // namespace relight::detail
