#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cli/findings.hpp"

namespace relight::cli {

/// A checkpoint's training state, flat. A rank's own entries have its number in their names.
struct FlatState {
  /// Verifies the file. `only` are tracked names; with none, it takes all.
  explicit FlatState(const std::filesystem::path& path, const std::vector<std::string>& only = {});

  detail::FileReader reader;
  std::set<std::string> tracked_names;
  std::map<std::string, detail::StoredBytes> tensors;
  Value::Map values;

 private:
  void add_rows(const std::function<bool(const std::string&)>& is_chosen);
};

/// Both say, by name, how each entry differs.
Value::Map tensor_differences(const FlatState& a, const FlatState& b);
Value::Map value_differences(const Value& a, const Value& b);

}  // namespace relight::cli
