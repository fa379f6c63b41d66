#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>
#include <iomanip>

namespace relight::detail {

std::size_t utf8_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const std::size_t length = 2U + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (text.size() < length) return 0;
  std::uint32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = (code << 6) | (static_cast<unsigned char>(next) & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> shortest = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < shortest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

bool is_utf8(std::string_view text) {
  while (const std::size_t length = utf8_length(text)) text.remove_prefix(length);
  return text.empty();
}

std::size_t printable_length(std::string_view text) {
  const std::size_t length = utf8_length(text);
  if (length == 1 && (text[0] < 0x20 || text[0] == 0x7f)) return 0;
  if (length == 2 && text[0] == '\xc2' && static_cast<unsigned char>(text[1]) < 0xa0) return 0;
  return length;
}

bool is_printable_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return byte >= 0x20 && byte < 0x7f; });
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += "\\x" + to_hex(text.substr(0, 1));
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string quote(const std::filesystem::path& text) {
  return "'" + printable(text.native()) + "'";
}

std::string list_some(std::span<const std::string> items, std::string_view separator) {
  const std::size_t shown = std::min<std::size_t>(items.size(), 20);
  std::string result;
  for (std::size_t i = 0; i < shown; ++i) {
    if (i > 0) result += separator;
    result += printable(items[i]);
  }
  if (shown < items.size()) result += cat(" and ", items.size() - shown, " more");
  return result;
}

std::string count_of(std::int64_t count, std::string_view noun) {
  return cat(count, ' ', noun, count == 1 ? "" : "s");
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1000) return cat(bytes, " B");
  constexpr std::array units = {"kB", "MB", "GB", "TB", "PB", "EB"};
  double amount = static_cast<double>(bytes) / 1000;
  std::size_t unit = 0;
  for (; amount >= 1000; ++unit) amount /= 1000;
  return cat(format_fixed(amount, amount < 10 ? 2 : 1), ' ', units.at(unit));
}

std::string format_fixed(double number, int decimals) {
  return cat(std::fixed, std::setprecision(decimals), number);
}

std::string format_time(double unix_time) {
  const auto seconds = static_cast<std::time_t>(unix_time > 0 ? std::min(unix_time, 1e11) : 0);
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  return cat(std::put_time(&parts, "%FT%TZ"));
}

std::optional<double> parse_time(const std::string& text) {
  std::tm parts{};
  if (::strptime(text.c_str(), "%FT%TZ", &parts) == nullptr) return std::nullopt;
  return ::timegm(&parts);
}

std::string format_duration(double seconds) {
  if (seconds < 120) return format_fixed(seconds, seconds < 1 ? 3 : 1) + " s";
  if (seconds < 2 * 3600) return format_fixed(seconds / 60, 1) + " min";
  if (seconds < 48 * 3600) return format_fixed(seconds / 3600, 1) + " h";
  return format_fixed(seconds / (24 * 3600), 1) + " days";
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

std::optional<std::uint64_t> parse_bytes(std::string_view text) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const std::optional<std::int64_t> number = parse_integer(text.substr(0, digits));
  std::string unit;
  for (const char letter : text.substr(digits)) {
    if (letter != ' ') unit += static_cast<char>(letter | 0x20);
  }
  int shift = 0;
  for (const std::string_view name : {"", "kib", "mib", "gib", "tib"}) {
    if (number && *number <= INT64_MAX >> shift && (unit == name || unit == name.substr(0, 1))) {
      return static_cast<std::uint64_t>(*number) << shift;
    }
    shift += 10;
  }
  return std::nullopt;
}

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string hex;
  hex.reserve(bytes.size() * 2);
  for (const char byte : bytes) {
    hex += digits[(byte >> 4) & 0xf];
    hex += digits[byte & 0xf];
  }
  return hex;
}

std::optional<std::string> from_hex(std::string_view hex) {
  if (hex.size() % 2 != 0) return std::nullopt;
  std::string bytes;
  bytes.reserve(hex.size() / 2);
  for (std::size_t i = 0; i < hex.size(); i += 2) {
    unsigned char byte = 0;
    const char* end = hex.data() + i + 2;
    if (std::from_chars(hex.data() + i, end, byte, 16).ptr != end) return std::nullopt;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace relight::detail
