#include "state/names.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace relight::detail {

std::string escape(std::string_view key) {
  if (key.empty()) return "%";
  if (key == ".") return "%2e";
  const auto is_special = [](char byte) { return byte == '/' || byte == '%'; };
  if (is_printable_ascii(key) && std::ranges::none_of(key, is_special)) return std::string(key);
  std::string escaped;
  escaped.reserve(key.size());
  while (!key.empty()) {
    const std::size_t length = is_special(key[0]) ? 0 : printable_length(key);
    if (length > 0) {
      escaped += key.substr(0, length);
    } else {
      escaped += "%" + to_hex(key.substr(0, 1));
    }
    key.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return escaped;
}

std::string unescape(std::string_view escaped) {
  std::string key;
  for (std::size_t i = 0; i < escaped.size(); ++i) {
    if (escaped[i] == '%') {
      key += from_hex(escaped.substr(i + 1, 2)).value_or("");
      i += 2;
    } else {
      key += escaped[i];
    }
  }
  return key;
}

std::string_view tracked_part(std::string_view name) { return name.substr(0, name.find('/')); }

std::optional<std::string_view> key_part(std::string_view name) {
  const std::size_t slash = name.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  return name.substr(slash + 1);
}

bool is_reserved(std::string_view name) {
  return name.starts_with(reserved_name) &&
         name.substr(0, name.find_first_of("./")) == reserved_name;
}

bool is_record(std::string_view name) {
  const std::string_view kind = tracked_part(name);
  return kind == record::notes || kind == record::versions || kind == record::settings ||
         kind == record::gaps;
}

bool is_bookkeeping(std::string_view name) {
  return is_reserved(name) && (!key_part(name) || is_record(name));
}

}  // namespace relight::detail
