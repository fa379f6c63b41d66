#include "base/directory.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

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

}  // namespace

std::filesystem::path directory_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

void make_directories(const std::filesystem::path& directory) {
  std::error_code ignored;
  if (std::filesystem::is_directory(directory, ignored)) return;
  const std::filesystem::path parent = directory_of(directory);
  if (parent != directory) make_directories(parent);
  if (::mkdir(directory.c_str(), 0777) != 0) {
    const int error = errno;
    if (std::filesystem::is_directory(directory, ignored)) return;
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

TemporaryName::TemporaryName(std::filesystem::path target)
    : target_(std::move(target)),
      path_(directory_of(target_) / cat(temporary_prefix, unique_token(), temporary_suffix)) {}

// Also after a rename, which leaves both names if they were links to one file.
TemporaryName::~TemporaryName() { ::unlink(path_.c_str()); }

bool TemporaryName::matches(std::string_view file_name) {
  return file_name.size() == temporary_prefix.size() + token_digits + temporary_suffix.size() &&
         file_name.starts_with(temporary_prefix) && file_name.ends_with(temporary_suffix) &&
         from_hex(file_name.substr(temporary_prefix.size(), token_digits));
}

void TemporaryName::replace_target() const {
  rename_file(path_, target_);
  sync_directory(directory_of(target_));
}

}  // namespace relight::detail
