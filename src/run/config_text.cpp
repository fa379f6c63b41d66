#include "run/config_text.hpp"

#include <algorithm>
#include <bit>
#include <filesystem>

#include "relight/error.hpp"

namespace relight::detail {
namespace {

constexpr auto npos = std::string::npos;

std::string from_utf16(std::string_view bytes, std::endian order) {
  std::u16string units;
  for (; bytes.size() >= 2; bytes.remove_prefix(2)) {
    const auto first = static_cast<unsigned char>(bytes[0]);
    const auto second = static_cast<unsigned char>(bytes[1]);
    units += static_cast<char16_t>(order == std::endian::big ? (first << 8) | second
                                                             : (second << 8) | first);
  }
  try {
    // Paths are the one converter of the standard library that needs no locale.
    const std::u8string text = std::filesystem::path(units).u8string();
    return {text.begin(), text.end()};
  } catch (const std::filesystem::filesystem_error&) {
    throw UsageError("it cannot be read as UTF-16; save it as UTF-8");
  }
}

std::string to_utf8(std::string_view bytes) {
  std::string text(bytes);
  // JSON starts with an ASCII character, so a zero byte gives away UTF-16 that has no mark.
  if (bytes.starts_with("\xff\xfe") || bytes.find('\0') == 1)
    text = from_utf16(bytes, std::endian::little);
  if (bytes.starts_with("\xfe\xff") || bytes.starts_with('\0'))
    text = from_utf16(bytes, std::endian::big);
  while (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
}

std::size_t end_of_string(const std::string& text, std::size_t start) {
  std::size_t at = start + 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

/// `start` if no comment begins there.
std::size_t end_of_comment(const std::string& text, std::size_t start) {
  const std::string_view rest = std::string_view(text).substr(start);
  if (rest.starts_with('#') || rest.starts_with("//")) {
    return std::min(text.find_first_of("\r\n", start), text.size());
  }
  if (!rest.starts_with("/*")) return start;
  const std::size_t close = text.find("*/", start + 2);
  if (close == npos) throw UsageError("a /* comment is never closed");
  return close + 2;
}

/// Python's `json.dump` writes these words. They become what Relight's own config.json has.
void tag_special_number(std::string& text, std::size_t at) {
  for (const auto& [word, tag] : {std::pair<std::string_view, std::string>("NaN", "nan"),
                                  {"Infinity", "inf"},
                                  {"-Infinity", "-inf"}}) {
    if (text.compare(at, word.size(), word) == 0)
      text.replace(at, word.size(), R"({"$float":")" + tag + R"("})");
  }
}

}  // namespace

std::string to_strict_json(std::string_view bytes) {
  std::string text = to_utf8(bytes);
  std::size_t last_token = npos;
  for (std::size_t at = 0; at < text.size();) {
    if (const std::size_t end = end_of_comment(text, at); end != at) {
      for (; at < end; ++at) text[at] = text[at] == '\n' ? '\n' : ' ';
      continue;
    }
    tag_special_number(text, at);
    const bool closes = text[at] == '}' || text[at] == ']';
    if (closes && last_token != npos && text[last_token] == ',') text[last_token] = ' ';
    if (std::string_view(" \t\r\n").find(text[at]) == npos) last_token = at;
    at = text[at] == '"' ? end_of_string(text, at) : at + 1;
  }
  return text;
}

}  // namespace relight::detail
