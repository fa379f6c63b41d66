#include "store/posix_file.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <mutex>
#include <set>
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

/// A forked child, such as a data worker, shares its parent's locks and may outlive it. So in the
/// child, their descriptors are pointed at nothing.
class HeldLocks {
 public:
  static HeldLocks& instance() {
    // Never destroyed: a lock may be released, or a child forked, while the program exits.
    static auto* const held = new HeldLocks;
    return *held;
  }

  void add(int descriptor) {
    const std::scoped_lock lock(mutex_);
    descriptors_.insert(descriptor);
  }

  void remove(int descriptor) {
    const std::scoped_lock lock(mutex_);
    descriptors_.erase(descriptor);
  }

 private:
  HeldLocks() {
    ::pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                     [] { instance().disown_in_child(); });
  }

  void disown_in_child() {
    const int nothing = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
    for (const int descriptor : descriptors_) ::dup3(nothing, descriptor, O_CLOEXEC);
    ::close(nothing);
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::set<int> descriptors_;
};

class PosixFile final : public OpenFile {
 public:
  PosixFile(std::filesystem::path path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}
  ~PosixFile() override {
    if (descriptor_ >= 0) ::close(release());
  }
  PosixFile(const PosixFile&) = delete;
  PosixFile& operator=(const PosixFile&) = delete;

  void read_at(std::uint64_t offset, char* out, std::uint64_t size) const override {
    for (std::uint64_t done = 0; done < size;) {
      const ssize_t count = uninterrupted(
          [&] { return ::pread(descriptor_, out + done, size - done, to_off(offset + done)); });
      if (count < 0) throw_io("read", path_);
      if (count == 0)
        throw DamagedError(cat(quote(path_), " is cut short at byte ", offset + done));
      done += static_cast<std::uint64_t>(count);
    }
  }

  [[nodiscard]] std::string read_all() const override {
    std::string bytes;
    std::array<char, 1 << 16> block{};
    while (const ssize_t count = ::read(descriptor_, block.data(), block.size())) {
      if (count > 0) bytes.append(block.data(), static_cast<std::size_t>(count));
      if (count < 0 && errno != EINTR) throw_io("read", path_);
    }
    return bytes;
  }

  void write_at(std::uint64_t offset, std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t count = uninterrupted(
          [&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), to_off(offset)); });
      if (count <= 0) throw_io("write", path_, count < 0 ? errno : EIO);
      offset += static_cast<std::uint64_t>(count);
      bytes.remove_prefix(static_cast<std::size_t>(count));
    }
  }

  bool preallocate(std::uint64_t size) override {
    // Not posix_fallocate: where it is unsupported, glibc emulates it by writing to every block.
    if (uninterrupted([&] { return ::fallocate(descriptor_, 0, 0, to_off(size)); }) == 0)
      return true;
    if (errno != EOPNOTSUPP && errno != ENOSYS) {
      const int error = errno;
      throw_io(cat("reserve ", format_bytes(size), " for"), path_, error);
    }
    truncate(size);
    return false;
  }

  void truncate(std::uint64_t size) override {
    if (uninterrupted([&] { return ::ftruncate(descriptor_, to_off(size)); }) != 0)
      throw_io("set the length of", path_);
  }

  [[nodiscard]] std::uint64_t size() const override {
    struct stat status{};
    if (::fstat(descriptor_, &status) != 0) throw_io("examine", path_);
    if (S_ISDIR(status.st_mode)) throw_io("read", path_, EISDIR);
    return static_cast<std::uint64_t>(status.st_size);
  }

  void sync() override {
    if (uninterrupted([&] { return ::fsync(descriptor_); }) != 0) throw_io("sync", path_);
  }

  void close() override {
    // Linux frees the descriptor even when close fails, so it is never tried twice.
    if (::close(release()) != 0 && errno != EINTR) throw_io("close", path_);
  }

  Lock try_lock() override {
    if (uninterrupted([&] { return ::flock(descriptor_, LOCK_EX | LOCK_NB); }) == 0) {
      HeldLocks::instance().add(descriptor_);
      is_locked_ = true;
      return Lock::taken;
    }
    if (errno == EWOULDBLOCK) return Lock::busy;
    if (errno != ENOSYS && errno != ENOLCK && errno != EOPNOTSUPP) throw_io("lock", path_);
    return Lock::unsupported;
  }

  [[nodiscard]] std::unique_ptr<OpenFile> duplicate(int least_descriptor) const override {
    const int copy = ::fcntl(descriptor_, F_DUPFD_CLOEXEC, least_descriptor);
    if (copy < 0) throw_io("open", path_);
    return std::make_unique<PosixFile>(path_, copy);
  }

  [[nodiscard]] int descriptor() const override { return descriptor_; }

  void start_writeback(std::uint64_t offset, std::uint64_t size) override {
    // Only a hint. Without a WAIT flag it leaves write-back errors for fsync to report.
    ::sync_file_range(descriptor_, to_off(offset), to_off(size), SYNC_FILE_RANGE_WRITE);
  }

  void inherit_permissions(const std::filesystem::path& other) override {
    struct stat status{};
    // The owner must be able to write, since the other ranks have yet to open it.
    if (::stat(other.c_str(), &status) == 0)
      ::fchmod(descriptor_, (status.st_mode & 0777U) | 0600U);
  }

  void drop_cache() const override { ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED); }

  /// By a sample of its pages.
  [[nodiscard]] bool seems_cached() const override {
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

  [[nodiscard]] std::unique_ptr<OpenFile> without_cache() const override {
    // Not by its path, which may name another file by now.
    auto copy = std::make_unique<PosixFile>(
        path_, ::open(cat("/proc/self/fd/", descriptor_).c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC));
    // Some file systems take the flag, and then refuse the reads.
    alignas(8192) std::array<char, 8192> trial{};
    if (copy->descriptor_ < 0 || ::pread(copy->descriptor_, &trial[4096], 4096, 4096) < 0)
      return nullptr;
    return copy;
  }

 private:
  int release() {
    if (std::exchange(is_locked_, false)) HeldLocks::instance().remove(descriptor_);
    return std::exchange(descriptor_, -1);
  }

  std::filesystem::path path_;
  int descriptor_;
  bool is_locked_ = false;
};

}  // namespace

std::unique_ptr<OpenFile> open_posix_file(const std::filesystem::path& path, int flags) {
  const int descriptor =
      uninterrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); });
  if (descriptor >= 0) return std::make_unique<PosixFile>(path, descriptor);
  if (is_absence(errno)) return nullptr;
  throw_io((flags & O_CREAT) != 0 ? "create" : "open", path);
}

}  // namespace relight::detail
