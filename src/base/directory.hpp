#pragma once

#include <filesystem>
#include <string_view>

// Changes to directories, made so that a crash leaves either the old or the new.
namespace relight::detail {

/// The directory that holds `path`; "." for a bare name.
std::filesystem::path directory_of(const std::filesystem::path& path);

/// Creates `directory` and its missing parents, durably.
void make_directories(const std::filesystem::path& directory);
void sync_directory(const std::filesystem::path& directory);
void rename_file(const std::filesystem::path& from, const std::filesystem::path& to);

/// A unique name beside `target`. Whatever was created under it is removed again, unless it has
/// replaced the target.
class TemporaryName {
 public:
  explicit TemporaryName(std::filesystem::path target);
  ~TemporaryName();
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;

  static bool matches(std::string_view file_name);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Renames, then syncs the directory.
  void replace_target() const;

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
};

}  // namespace relight::detail
