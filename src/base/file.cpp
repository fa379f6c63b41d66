#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace relight::detail {
namespace {

template <class Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

off_t to_off(std::uint64_t number) { return static_cast<off_t>(number); }

}  // namespace

File::File(std::filesystem::path path, int flags) : path_(std::move(path)) {
  if (!try_open(flags)) throw_io((flags & O_CREAT) != 0 ? "create" : "open", path_);
}

std::optional<File> File::open_if_present(const std::filesystem::path& path, int flags) {
  File file;
  file.path_ = path;
  if (file.try_open(flags)) return file;
  if (errno == ENOENT || errno == ESTALE) return std::nullopt;
  throw_io("open", path);
}

bool File::try_open(int flags) {
  descriptor_ = uninterrupted([&] { return ::open(path_.c_str(), flags | O_CLOEXEC, 0666); });
  return descriptor_ >= 0;
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

File File::duplicate(int least) const {
  File copy;
  copy.path_ = path_;
  copy.descriptor_ = ::fcntl(descriptor_, F_DUPFD_CLOEXEC, least);
  if (copy.descriptor_ < 0) throw_io("open", path_);
  return copy;
}

std::optional<File> File::without_cache() const {
  File copy;
  copy.path_ = path_;
  // Not by its path, which may name another file by now.
  copy.descriptor_ =
      ::open(cat("/proc/self/fd/", descriptor_).c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC);
  // Some file systems take the flag, and then refuse the reads.
  alignas(8192) std::array<char, 8192> trial{};
  if (copy.descriptor_ < 0 || ::pread(copy.descriptor_, &trial[4096], 4096, 4096) < 0)
    return std::nullopt;
  return copy;
}

bool File::seems_cached() const {
  constexpr std::uint64_t samples = 32;
  const auto page = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const std::uint64_t bytes = size();
  void* pages = ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (pages == MAP_FAILED) return true;
  std::uint64_t cached = 0;
  for (std::uint64_t i = 0; i < samples; ++i) {
    unsigned char resident = 1;
    ::mincore(static_cast<char*>(pages) + (bytes / samples * i / page * page), 1, &resident);
    cached += resident & 1U;
  }
  ::munmap(pages, bytes);
  return cached > samples * 3 / 4;
}

void File::read_at(std::uint64_t offset, char* out, std::uint64_t size) const {
  for (std::uint64_t done = 0; done < size;) {
    const ssize_t count = uninterrupted(
        [&] { return ::pread(descriptor_, out + done, size - done, to_off(offset + done)); });
    if (count < 0) throw_io("read", path_);
    if (count == 0) throw DamagedError(cat(quote(path_), " is cut short at byte ", offset + done));
    done += static_cast<std::uint64_t>(count);
  }
}

std::string File::read_at(std::uint64_t offset, std::uint64_t size) const {
  std::string bytes(size, '\0');
  read_at(offset, bytes.data(), size);
  return bytes;
}

void File::write_at(std::uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = uninterrupted(
        [&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), to_off(offset)); });
    if (count <= 0) throw_io("write", path_, count < 0 ? errno : EIO);
    offset += static_cast<std::uint64_t>(count);
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

bool File::preallocate(std::uint64_t size) const {
  // Not posix_fallocate: where it is unsupported, glibc emulates it by writing to every block.
  if (uninterrupted([&] { return ::fallocate(descriptor_, 0, 0, to_off(size)); }) == 0) return true;
  if (errno != EOPNOTSUPP && errno != ENOSYS) {
    const int error = errno;
    throw_io(cat("reserve ", format_bytes(size), " for"), path_, error);
  }
  if (uninterrupted([&] { return ::ftruncate(descriptor_, to_off(size)); }) != 0) {
    throw_io("set the length of", path_);
  }
  return false;
}

void File::start_writeback(std::uint64_t offset, std::uint64_t size) const {
  // Only a hint. Without a WAIT flag it leaves write-back errors for fsync to report.
  ::sync_file_range(descriptor_, to_off(offset), to_off(size), SYNC_FILE_RANGE_WRITE);
}

void File::inherit_permissions(const std::filesystem::path& other) const {
  struct stat status{};
  // The owner must be able to write, since the other ranks have yet to open it.
  if (::stat(other.c_str(), &status) == 0) ::fchmod(descriptor_, (status.st_mode & 0777U) | 0600U);
}

void File::sync() const {
  if (uninterrupted([&] { return ::fsync(descriptor_); }) != 0) throw_io("sync", path_);
}

void File::close() {
  // Linux frees the descriptor even when close fails, so it is never tried twice.
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) throw_io("close", path_);
}

std::uint64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) throw_io("examine", path_);
  if (S_ISDIR(status.st_mode)) throw_io("read", path_, EISDIR);
  return static_cast<std::uint64_t>(status.st_size);
}

}  // namespace relight::detail
