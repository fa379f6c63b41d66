#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace relight::detail {

/// How checkpoints are named: `step-{step:10}.h5`.
class NameTemplate {
 public:
  /// Throws UsageError.
  explicit NameTemplate(std::string_view text);
  static NameTemplate standard();

  [[nodiscard]] std::string name(std::int64_t step, std::int64_t epoch) const;
  /// For when another step has that name, as can happen with names by epoch.
  [[nodiscard]] std::string longer_name(std::int64_t step, std::int64_t epoch) const;
  /// Whether either could have given this name.
  [[nodiscard]] bool matches(std::string_view name) const;

 private:
  /// Text, and then a number.
  struct Field {
    std::string before;
    bool is_step = true;
    int width = 1;
  };

  [[nodiscard]] std::string stem(std::int64_t step, std::int64_t epoch) const;

  std::vector<Field> fields_;
  /// Without the extension.
  std::string after_;
};

}  // namespace relight::detail
