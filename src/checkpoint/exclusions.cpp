#include "checkpoint/exclusions.hpp"

#include <fnmatch.h>

#include "state/names.hpp"

namespace relight::detail {
namespace {

/// Also if the pattern fits what the label lies below.
bool fits(const std::string& pattern, const std::string& label) {
  return ::fnmatch(pattern.c_str(), label.c_str(), 0) == 0 ||
         ::fnmatch((pattern + ".*").c_str(), label.c_str(), 0) == 0;
}

}  // namespace

bool Exclusions::match(std::string_view name) {
  if (patterns_.empty()) return false;
  const std::string key = unescape(key_part(name).value_or(""));
  const std::string label = unescape(tracked_part(name)) + (key.empty() ? "" : "." + key);
  const bool is_own = is_reserved(name);
  bool found = false;
  for (const std::string& given : patterns_) {
    std::string pattern = given;
    if (const std::size_t slash = pattern.find('/'); slash != std::string::npos)
      pattern[slash] = '.';
    // What goes with an entry, such as an optimizer's state, has that entry's label as its key.
    const bool covers_keys = is_own || pattern.find('.') != std::string::npos;
    if ((!is_bookkeeping(name) && fits(pattern, label)) ||
        (covers_keys && !key.empty() && !is_record(name) && fits(pattern, key))) {
      used_.insert(given);
      found = true;
    }
  }
  return found;
}

bool Exclusions::leave_out(std::string_view name) {
  if (!match(name)) return false;
  names_.emplace(name);
  return true;
}

}  // namespace relight::detail
