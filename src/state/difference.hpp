#pragma once

#include <optional>
#include <string>
#include <vector>

#include "relight/value.hpp"

namespace relight::detail {

struct Difference {
  /// Dotted. Empty for the values themselves.
  std::string path;
  /// Nothing where that side has no such item.
  std::optional<Value> before;
  std::optional<Value> after;
};

/// The innermost places at which two values differ.
std::vector<Difference> differences(const Value& before, const Value& after);

}  // namespace relight::detail
