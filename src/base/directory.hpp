#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Changes to directories, made so that a crash leaves either the old or the new.
namespace relight::detail {

/// The directory that holds `path`; "." for a bare name.
std::filesystem::path directory_of(const std::filesystem::path& path);

/// Where a write to `path` would go: itself, unless it is a symbolic link, even a dangling one.
std::filesystem::path behind_links(std::filesystem::path path);

/// Changes when a file is replaced or written to.
struct FileStamp {
  std::uint64_t inode = 0;
  std::uint64_t bytes = 0;
  std::int64_t modified_ns = 0;

  /// Zeros if it cannot be examined.
  static FileStamp of(const std::filesystem::path& path);
  bool operator==(const FileStamp&) const = default;
};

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
/// Atomically and durably.
void replace_file(const std::filesystem::path& path, std::string_view bytes);
/// False if the file system has no such links.
bool try_hard_link(const std::filesystem::path& target, const std::filesystem::path& link);
bool try_symbolic_link(const std::filesystem::path& target, const std::filesystem::path& link);

/// A unique name beside `target`. Whatever was created under it is removed again, unless it has
/// replaced the target.
class TemporaryName {
 public:
  explicit TemporaryName(std::filesystem::path target);
  ~TemporaryName();
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;

  /// Also true for the side files that MPI-IO names after such a file.
  static bool matches(std::string_view file_name);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Renames, then syncs the directory.
  void replace_target() const;

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
};

}  // namespace relight::detail
