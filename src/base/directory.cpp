#include "base/directory.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include "base/failure.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"

namespace relight::detail {
namespace {

constexpr std::string_view temporary_prefix = ".relight-";
constexpr std::string_view temporary_suffix = ".tmp";
constexpr std::size_t token_digits = 16;

bool try_link(int (*make)(const char*, const char*), const std::filesystem::path& target,
              const std::filesystem::path& link) {
  while (make(target.c_str(), link.c_str()) != 0) {
    const int error = errno;
    if (error == EPERM || error == EOPNOTSUPP || error == ENOSYS || error == EXDEV ||
        error == EMLINK)
      return false;
    if (error != EINTR) throw_io(cat("link ", quote(target), " as"), link, error);
  }
  return true;
}

}  // namespace

std::filesystem::path directory_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::filesystem::path behind_links(std::filesystem::path path) {
  constexpr int most_links = 40;
  for (int links = 0; links < most_links; ++links) {
    std::error_code is_no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, is_no_link);
    if (is_no_link) return path;
    path = path.parent_path() / target;
  }
  throw_io("follow", path, ELOOP);
}

FileStamp FileStamp::of(const std::filesystem::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  return {status.st_ino, static_cast<std::uint64_t>(status.st_size),
          (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec};
}

std::size_t count_names(const std::filesystem::path& directory, std::string_view ending) {
  const std::unique_ptr<DIR, int (*)(DIR*)> names(::opendir(directory.c_str()), ::closedir);
  if (!names) throw_io("list", directory);
  std::size_t count = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
  while (const dirent* name = ::readdir(names.get()))
    count += std::string_view(name->d_name).ends_with(ending) ? 1U : 0U;
  return count;
}

std::vector<std::filesystem::path> list_directory(const std::filesystem::path& directory) {
  std::error_code error;
  const std::filesystem::directory_iterator items(directory, error);
  if (error && error.value() != ENOENT && error.value() != ENOTDIR)
    throw_io("list", directory, error.value());
  std::vector<std::filesystem::path> paths(begin(items), end(items));
  std::ranges::sort(paths, {},
                    [](const std::filesystem::path& path) -> auto& { return path.native(); });
  return paths;
}

bool is_present(const std::filesystem::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) == 0) return true;
  if (errno != ENOENT && errno != ENOTDIR) throw_io("examine", path);
  return false;
}

std::optional<std::string> read_if_present(const std::filesystem::path& path) {
  const std::optional<File> file = File::open_if_present(path, O_RDONLY);
  if (!file) return std::nullopt;
  // To its end and not by its size, since it may be a pipe.
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const ssize_t count = ::read(file->descriptor(), block.data(), block.size())) {
    if (count > 0) bytes.append(block.data(), static_cast<std::size_t>(count));
    if (count < 0 && errno != EINTR) throw_io("read", path);
  }
  return bytes;
}

void make_directories(const std::filesystem::path& directory) {
  std::error_code ignored;
  if (std::filesystem::is_directory(directory, ignored)) return;
  const std::filesystem::path parent = directory_of(directory);
  if (parent != directory) make_directories(parent);
  if (::mkdir(directory.c_str(), 0777) != 0) {
    const int error = errno;
    if (std::filesystem::is_directory(directory, ignored)) return;
    if (const std::filesystem::path target = behind_links(directory); target != directory)
      throw IoError(
          cat(quote(directory), " is a link to ", quote(target), ", which is no directory"));
    throw_io("create the directory", directory, error);
  }
  sync_directory(parent);
}

void sync_directory(const std::filesystem::path& directory) {
  const File handle(directory, O_RDONLY | O_DIRECTORY);
  while (::fsync(handle.descriptor()) != 0) {
    // Some network file systems have no such call; their renames are synchronous.
    if (errno == EINVAL || errno == EOPNOTSUPP) return;
    if (errno != EINTR) throw_io("sync the directory", directory);
  }
}

void rename_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  while (std::rename(from.c_str(), to.c_str()) != 0) {
    const int error = errno;
    if (error != EINTR) throw_io(cat("rename ", quote(from), " to"), to, error);
  }
}

bool remove_file(const std::filesystem::path& path) {
  while (::unlink(path.c_str()) != 0) {
    if (errno == ENOENT) return false;
    if (errno != EINTR) throw_io("delete", path);
  }
  return true;
}

void replace_file(const std::filesystem::path& path, std::string_view bytes) {
  const TemporaryName temporary(path);
  File file(temporary.path(), O_WRONLY | O_CREAT | O_EXCL);
  file.write_at(0, bytes);
  file.sync();
  file.close();
  temporary.replace_target();
}

bool try_hard_link(const std::filesystem::path& target, const std::filesystem::path& link) {
  return try_link(::link, target, link);
}

bool try_symbolic_link(const std::filesystem::path& target, const std::filesystem::path& link) {
  return try_link(::symlink, target, link);
}

TemporaryName::TemporaryName(std::filesystem::path target)
    : target_(std::move(target)),
      path_(directory_of(target_) / cat(temporary_prefix, unique_token(), temporary_suffix)) {}

// Also after a rename, which leaves both names if they were links to one file.
TemporaryName::~TemporaryName() { ::unlink(path_.c_str()); }

bool TemporaryName::matches(std::string_view file_name) {
  if (!file_name.starts_with(temporary_prefix)) return false;
  file_name.remove_prefix(temporary_prefix.size());
  return file_name.find(temporary_suffix) == token_digits &&
         from_hex(file_name.substr(0, token_digits));
}

void TemporaryName::replace_target() const {
  rename_file(path_, target_);
  sync_directory(directory_of(target_));
}

}  // namespace relight::detail
