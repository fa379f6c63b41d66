#pragma once

#include <fcntl.h>

#include "base/failure.hpp"
#include "store/store.hpp"

namespace relight::detail {

/// An open file of whichever store has its path. `OpenFile` has the contract of each call.
class File {
 public:
  /// `flags` are those of `Store::open`. New files get the permissions that the umask allows.
  File(const std::filesystem::path& path, int flags)
      : File(path, store_of(path)->open(path, flags)) {
    if (!file_) throw_io((flags & O_CREAT) != 0 ? "create" : "open", path_, ENOENT);
  }
  /// For a file that no store has. `path` is for messages.
  File(std::filesystem::path path, std::unique_ptr<OpenFile> file)
      : path_(std::move(path)), file_(std::move(file)) {}
  /// Nothing if there is no such file.
  static std::optional<File> open_if_present(const std::filesystem::path& path, int flags) {
    return if_open(path, store_of(path)->open(path, flags));
  }
  static File create(const std::filesystem::path& path, std::optional<Striping> striping) {
    return {path, store_of(path)->create(path, striping)};
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  void read_at(std::uint64_t offset, char* out, std::uint64_t size) const {
    file_->read_at(offset, out, size);
  }
  [[nodiscard]] std::string read_at(std::uint64_t offset, std::uint64_t size) const {
    std::string bytes(size, '\0');
    read_at(offset, bytes.data(), size);
    return bytes;
  }
  [[nodiscard]] std::string read_all() const { return file_->read_all(); }
  void write_at(std::uint64_t offset, std::string_view bytes) const {
    file_->write_at(offset, bytes);
  }
  [[nodiscard]] bool preallocate(std::uint64_t size) const { return file_->preallocate(size); }
  void truncate(std::uint64_t size) const { file_->truncate(size); }
  [[nodiscard]] std::uint64_t size() const { return file_->size(); }
  void sync() const { file_->sync(); }
  void close() { file_->close(); }

  [[nodiscard]] OpenFile::Lock try_lock() const { return file_->try_lock(); }
  [[nodiscard]] File duplicate(int least) const { return {path_, file_->duplicate(least)}; }
  [[nodiscard]] int descriptor() const { return file_->descriptor(); }

  void start_writeback(std::uint64_t offset, std::uint64_t size) const {
    file_->start_writeback(offset, size);
  }
  void inherit_permissions(const std::filesystem::path& other) const {
    file_->inherit_permissions(other);
  }
  void drop_cache() const { file_->drop_cache(); }
  [[nodiscard]] bool seems_cached() const { return file_->seems_cached(); }
  [[nodiscard]] std::optional<File> without_cache() const {
    return if_open(path_, file_->without_cache());
  }

 private:
  static std::optional<File> if_open(const std::filesystem::path& path,
                                     std::unique_ptr<OpenFile> file) {
    return file ? std::optional(File(path, std::move(file))) : std::nullopt;
  }

  std::filesystem::path path_;
  std::unique_ptr<OpenFile> file_;
};

}  // namespace relight::detail
