#include "state/secrets.hpp"

#include <algorithm>
#include <initializer_list>
#include <utility>

namespace relight::detail {
namespace {

using Words = std::vector<std::string>;
using Choices = std::initializer_list<std::string_view>;

constexpr std::string_view hidden = "...";
constexpr auto nowhere = std::string::npos;

bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_letter(char c) { return is_upper(c) || (c >= 'a' && c <= 'z'); }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_in_name(char c) { return is_letter(c) || is_digit(c) || c == '_' || c == '-' || c == '.'; }

bool is_one_of(std::string_view word, Choices choices) {
  return std::ranges::find(choices, word) != choices.end();
}

/// In lower case: `hfToken2` gives `hf` and `token`.
Words words_of(std::string_view name) {
  Words words;
  char before = ' ';
  for (const char c : name) {
    if (is_letter(c)) {
      if (!is_letter(before) || (is_upper(c) && !is_upper(before))) words.emplace_back();
      words.back() += is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
    }
    before = c;
  }
  return words;
}

/// Unlike a token or a key, it may be a number.
bool is_password_word(std::string_view word) {
  const Choices endings = {"password", "passwd", "passphrase", "passcode", "secret"};
  if (word.ends_with('s')) word.remove_suffix(1);
  return word == "pwd" || word == "pw" ||
         std::ranges::any_of(endings, [&](std::string_view end) { return word.ends_with(end); });
}

bool is_password_name(std::string_view name) {
  const Words words = words_of(name);
  return !words.empty() && is_password_word(words.back());
}

/// Models have tokens and datasets have keys.
bool is_harmless_kind(std::string_view word) {
  return is_one_of(
      word,
      {"pad",    "padding", "bos",    "eos",    "eot",     "unk",     "sep",     "cls",
       "mask",   "start",   "end",    "stop",   "special", "image",   "audio",   "video",
       "text",   "label",   "input",  "output", "target",  "prompt",  "metric",  "monitor",
       "loss",   "sort",    "group",  "data",   "column",  "feature", "per",     "max",
       "min",    "num",     "new",    "ignore", "model",   "state",   "dict",    "placeholder",
       "prefix", "suffix",  "next",   "first",  "last",    "public",  "forward", "backward",
       "one",    "two",     "single", "second", "multi"});
}

bool has_form_of_credential(std::string_view word) {
  const Choices prefixes = {"hf_",    "sk-",         "sk_live_", "ghp_",  "gho_",  "ghs_",
                            "ghu_",   "glpat-",      "xoxb-",    "xoxp-", "xapp-", "AKIA",
                            "ASIA",   "AIza",        "ya29.",    "eyJ",   "pypi-", "dapi",
                            "nvapi-", "github_pat_", "wandb_v1_"};
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) {
    if (!word.starts_with(prefix)) return false;
    // Names such as `hf_model_name_or_path` have no long run of letters and digits.
    std::size_t run = 0;
    return std::ranges::any_of(word.substr(prefix.size()), [&](char c) {
      run = is_letter(c) || is_digit(c) ? run + 1 : 0;
      return run >= 16;
    });
  });
}

/// `user:password@` or `token@`, and the paths of web hooks, which are their keys.
std::string without_credentials_in_urls(std::string text) {
  for (std::size_t at = text.find("://"); at != nowhere; at = text.find("://", at)) {
    at += 3;
    const std::string url = text.substr(at, text.find_first_of(" \t\n\"'", at) - at);
    // People leave slashes in passwords unescaped, so a colon that starts no port extends the
    // search.
    const std::size_t slash = url.find('/');
    const std::size_t colon = url.find(':');
    const bool has_password =
        colon < slash && url.find_first_not_of("0123456789", colon + 1) != slash;
    const std::size_t end = url.rfind('@', has_password ? nowhere : slash);
    const bool is_hook = url.starts_with("hooks.") || url.find("/webhook") != nowhere;
    if (is_hook && slash != nowhere && end == nowhere)
      text.replace(at + slash + 1, url.size() - slash - 1, hidden);
    if (end != nowhere) text.replace(at, end, hidden);
  }
  return text;
}

/// Where the value lies that follows a name which ends at `at`. Empty if none does.
std::pair<std::size_t, std::size_t> value_after(const std::string& text, std::size_t at,
                                                bool space_suffices) {
  std::size_t begin = text.find_first_not_of("\"'\\ ", at);
  if (begin == nowhere) return {};
  if (text[begin] == '=' || text[begin] == ':') {
    if (text.compare(begin, 3, "://") == 0) return {};
    ++begin;
  } else if (space_suffices && text[at] == ' ') {
    begin = at;
  } else {
    return {};
  }
  begin = text.find_first_not_of(' ', begin);
  if (begin == nowhere) return {};
  if (text[begin] == '"' || text[begin] == '\'')
    return {begin + 1, std::min(text.find(text[begin], begin + 1), text.size())};
  // A header's value is a scheme, a space and the credential.
  const std::size_t from =
      text[at] == ':' ? std::min(text.find(' ', begin), text.size()) + 1 : begin;
  return {begin, std::min(text.find_first_of(" \t\n&;\"'", from), text.size())};
}

bool is_flag(std::string_view word) {
  return word.starts_with('-') && std::ranges::all_of(word, is_in_name);
}

Value hide_all(const Value& value, bool numbers_too) {
  Value result = value;
  switch (value.type()) {
    case Value::Type::list:
      for (Value& item : result.list()) item = hide_all(item, numbers_too);
      return result;
    case Value::Type::map:
      for (auto& [key, item] : result.map())
        item = hide_all(item, numbers_too || is_password_name(key));
      return result;
    case Value::Type::string:
      return value.string().empty() ? value : Value(hidden);
    case Value::Type::bytes:
      return hidden;
    case Value::Type::integer:
      return numbers_too ? Value(hidden) : value;
    default:
      return value;
  }
}

}  // namespace

bool is_secret_name(std::string_view name) {
  Words words = words_of(name);
  while (words.size() > 1 && is_one_of(words.back(), {"value", "string", "str", "json", "header"}))
    words.pop_back();
  if (words.empty()) return false;
  const std::string_view last = words.back();
  const std::string_view kind = words.size() > 1 ? words[words.size() - 2] : std::string_view();
  if (is_password_word(last) || (last == "id" && kind == "key") ||
      is_one_of(last,
                {"auth", "authorization", "bearer", "cookie", "cookies", "credential",
                 "credentials", "creds", "sig", "signature", "pat", "sas", "jwt", "webhook"})) {
    return true;
  }
  // Such as `hf_token_read` and `secret_key_base`, but not a file that holds one.
  const bool is_place = is_one_of(last, {"file", "path", "dir", "name", "env", "id", "url"});
  for (std::size_t i = 1; i < words.size() && !is_place; ++i) {
    if (is_one_of(words[i], {"token", "tokens", "key", "keys"}) &&
        is_one_of(words[i - 1], {"api", "access", "auth", "secret", "hf", "hub", "private"}))
      return true;
  }
  return (last.ends_with("token") || last.ends_with("key") || last == "pass") &&
         !is_harmless_kind(kind);
}

std::string without_secrets(const std::string& text) {
  const std::string rest = without_credentials_in_urls(text);
  if (rest.find("PRIVATE KEY-----") != nowhere) return std::string(hidden);
  std::string result;
  for (std::size_t at = 0; at < rest.size();) {
    std::size_t end = at;
    while (end < rest.size() && is_in_name(rest[end])) ++end;
    const std::string_view word(&rest[at], std::max<std::size_t>(end - at, 1));
    result += has_form_of_credential(word) ? hidden : word;
    at += word.size();
    if (!is_secret_name(word)) continue;
    const auto [begin, stop] = value_after(rest, at, word.starts_with('-') || word == "Bearer");
    if (begin >= stop) continue;
    result.append(rest, at, begin - at).append(hidden);
    at = stop;
  }
  return result;
}

Words without_secrets(Words words) {
  bool is_value = false;
  bool takes_several = false;
  bool is_login = false;
  for (std::string& word : words) {
    const bool is_another = takes_several && !word.starts_with('-');
    if (is_another ||
        (std::exchange(is_login, word == "--user" || word == "-u") && word.find(':') != nowhere)) {
      word = hidden;
      is_value = false;
      continue;
    }
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const bool is_named = std::ranges::all_of(name, is_in_name) && is_secret_name(name);
    if (is_value && !word.starts_with("--")) {
      word = hidden;
    } else if (is_named && equals != nowhere) {
      word = name + "=" + std::string(hidden);  // all of it, whatever characters it has
    } else {
      word = without_secrets(word);
    }
    // Some parsers take `api.token VALUE`, with no dashes. A bare `token` is likelier a choice.
    is_value = is_named && equals == nowhere && word != hidden &&
               (is_flag(word) || words_of(word).size() > 1);
    takes_several = is_value && word.ends_with('s');
  }
  return words;
}

Value without_secrets(const Value& config) {
  if (config.type() == Value::Type::string) return without_secrets(config.string());
  Value result = config;
  if (config.type() == Value::Type::list) {
    const auto is_text = [](const Value& item) { return item.type() == Value::Type::string; };
    const auto is_option = [](const Value& item) { return item.string().starts_with('-'); };
    if (std::ranges::all_of(config.list(), is_text) &&
        std::ranges::any_of(config.list(), is_option))
      return Value::of(without_secrets(config.as<Words>()));
    for (Value& item : result.list())
      item =
          is_text(item) ? Value(without_secrets(Words{item.string()})[0]) : without_secrets(item);
  } else if (config.type() == Value::Type::map) {
    // As in a list of variables: {"name": "HF_TOKEN", "value": ...}.
    const Value* name = config.find("name");
    const bool names_secret =
        name != nullptr && name->type() == Value::Type::string && is_secret_name(name->string());
    for (auto& [key, item] : result.map()) {
      const bool is_secret = is_secret_name(key) || (names_secret && key == "value");
      item = is_secret ? hide_all(item, is_password_name(key)) : without_secrets(item);
    }
  }
  return result;
}

}  // namespace relight::detail
