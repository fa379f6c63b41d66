#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "relight/value.hpp"

namespace relight {

/// Holds a job's settings, and where they came from. A Run records them in each checkpoint, without
/// their secrets.
///
/// A path is dotted, as in `optim.lr`. In a list it goes by index, or by an item's `type`, as in
/// `hooks.Evaluator.every`. All calls here are local, and a mistake throws UsageError.
struct Config {
  Value values = Value::Map{};
  std::filesystem::path file{};
  std::vector<std::string> overrides{};

  /// Reads a JSON object and applies `path=value` overrides. Byte order marks, CRLF, UTF-16,
  /// trailing commas, comments (`//`, `/* */`, `#`), `NaN` and `Infinity` are fine; a key given
  /// twice is not.
  static Config read(const std::filesystem::path& file,
                     const std::vector<std::string>& overrides = {});

  /// Applies `path=value`. The path must exist, and the value must suit the one that is there.
  void set(const std::string& assignment);

  /// Returns the value at a dotted path. The reference is valid until `values` changes.
  [[nodiscard]] const Value& at(std::string_view path) const;
};

}  // namespace relight
