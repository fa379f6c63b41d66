#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/store.hpp"

// Work on names, in whichever store has them. Changes are made so that a crash leaves either the
// old or the new.
namespace relight::detail {

/// The directory that holds `path`; "." for a bare name.
std::filesystem::path directory_of(const std::filesystem::path& path);

/// Where a write to `path` would go: itself, unless it is a symbolic link, even a dangling one.
std::filesystem::path behind_links(std::filesystem::path path);

/// Behind any symbolic links. It counts as absent if it cannot be examined, as for the next two.
FileStatus status_of(const std::filesystem::path& path);
bool names_directory(const std::filesystem::path& path);
bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);

/// How many names in a directory end so. Far quicker than a listing.
std::size_t count_names(const std::filesystem::path& directory, std::string_view ending);
/// Sorted. Empty if there is no such directory.
std::vector<std::filesystem::path> list_directory(const std::filesystem::path& directory);
/// True for a dangling link too. Throws if it cannot tell.
bool is_present(const std::filesystem::path& path);
std::optional<std::string> read_if_present(const std::filesystem::path& path);

/// Creates `directory` and its missing parents, durably.
void make_directories(const std::filesystem::path& directory);
void sync_directory(const std::filesystem::path& directory);
void rename_file(const std::filesystem::path& from, const std::filesystem::path& to);

/// False if there was no such file.
bool remove_file(const std::filesystem::path& path);
/// Atomically and durably. `before_commit` runs when the new file is whole, and may throw.
void replace_file(const std::filesystem::path& path, std::string_view bytes,
                  const std::function<void()>& before_commit = {});

/// A unique name beside `target`. Whatever was created under it is removed again, unless it has
/// replaced the target.
class TemporaryName {
 public:
  explicit TemporaryName(std::filesystem::path target);
  ~TemporaryName();
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;

  /// Such a name that several processes can work out from a `unique_token`. It is theirs to remove.
  static std::filesystem::path agreed(const std::filesystem::path& directory,
                                      std::string_view token, std::string_view ending);
  /// Also true for the side files that MPI-IO names after such a file.
  static bool matches(std::string_view file_name);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// See `Store::commit`.
  void replace_target() const;

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
};

}  // namespace relight::detail
