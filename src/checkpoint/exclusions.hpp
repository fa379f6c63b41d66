#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace relight::detail {

/// The patterns of `LoadOptions::exclude`, and what they have matched.
class Exclusions {
 public:
  explicit Exclusions(std::vector<std::string> patterns) : patterns_(std::move(patterns)) {}

  /// `name` is that of an entry, or an escaped tracked name.
  bool match(std::string_view name);
  /// The same, and the report then lists it.
  bool leave_out(std::string_view name);

  [[nodiscard]] std::vector<std::string> names() const { return {names_.begin(), names_.end()}; }
  [[nodiscard]] std::vector<std::string> used() const { return {used_.begin(), used_.end()}; }

 private:
  std::vector<std::string> patterns_;
  std::set<std::string> names_;
  std::set<std::string> used_;
};

}  // namespace relight::detail
