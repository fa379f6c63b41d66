#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

// What `relight check` asks of the program that it runs, through the environment.
namespace relight::detail {

inline constexpr const char* check_variable = "RELIGHT_CHECK";
/// The same again, since Open MPI takes only its own variables to other hosts.
inline constexpr const char* forwarded_check_variable = "OMPI_MCA_relight_check";

/// The variable is `<steps>:<directory>`.
struct CheckRequest {
  /// The program ends when it has made so many steps, on all its starts together.
  std::int64_t steps = 0;
  /// All that Relight writes goes below this.
  std::filesystem::path directory{};

  /// Nothing outside a check. Throws UsageError for a malformed variable.
  static std::optional<CheckRequest> from_environment();
};

/// Where a bare save or load really goes. Outside a check, to `path`. Inside one, a save never
/// touches the user's files, and a load finds what such a save has written.
std::filesystem::path path_to_save(const std::filesystem::path& path);
std::filesystem::path path_to_load(const std::filesystem::path& path);

}  // namespace relight::detail
