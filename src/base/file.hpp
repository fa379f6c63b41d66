#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace relight::detail {

/// A POSIX file on which every call is checked. Failures are IoErrors that name the path.
class File {
 public:
  /// `flags` are those of open(2). New files get the permissions that the umask allows.
  File(std::filesystem::path path, int flags);
  /// Nothing if there is no such file.
  static std::optional<File> open_if_present(const std::filesystem::path& path, int flags);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  /// Ignores errors, so whoever wrote must call `close`.
  ~File();

  /// The same open file under the lowest free descriptor from `least` on.
  [[nodiscard]] File duplicate(int least) const;

  /// The same file, for reads of whole pages that bypass the cache. Nothing if it cannot be had.
  [[nodiscard]] std::optional<File> without_cache() const;
  /// By a sample of its pages. True if it cannot tell.
  [[nodiscard]] bool seems_cached() const;

  /// Throws DamagedError if the file ends too soon.
  void read_at(std::uint64_t offset, char* out, std::uint64_t size) const;
  [[nodiscard]] std::string read_at(std::uint64_t offset, std::uint64_t size) const;
  void write_at(std::uint64_t offset, std::string_view bytes) const;

  /// Sets the length and reserves the space. False if the file system cannot reserve.
  [[nodiscard]] bool preallocate(std::uint64_t size) const;
  /// Has the disk start on this range, so that `sync` finds little left to do.
  void start_writeback(std::uint64_t offset, std::uint64_t size) const;
  /// Takes the permissions of the file at `other`, if there is one and the file system has any.
  void inherit_permissions(const std::filesystem::path& other) const;
  void sync() const;
  void close();

  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  File() = default;
  bool try_open(int flags);

  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace relight::detail
