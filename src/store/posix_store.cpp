#include <dirent.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <fstream>

#include <utility>

#include "base/failure.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "store/directory.hpp"
#include "store/posix_file.hpp"

namespace relight::detail {
namespace {

/// Lustre's `lov_user_md_v1`. Its header is missing wherever no Lustre client is installed.
struct LustreLayout {
  std::uint32_t magic = 0x0bd10bd0;
  std::uint32_t pattern = 0;
  std::array<std::uint64_t, 2> object_id{};
  std::uint32_t stripe_bytes = 0;
  std::uint16_t stripe_count = 0;
  std::uint16_t first_target = 0xffff;  // Lustre chooses
};
static_assert(sizeof(LustreLayout) == 32);
constexpr unsigned long lustre_set_stripe = _IOW('f', 154, long);
constexpr int lustre_delay_create = O_NOCTTY | O_ASYNC;

constexpr std::uint32_t tmpfs_magic = 0x01021994;

/// All of FUSE has one magic number. MooseFS's source is `mfs#HOST`, with the sign in octal.
FileSystem file_system_behind_fuse(const std::filesystem::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return FileSystem::shared;
  const std::string device = cat(' ', major(status.st_dev), ':', minor(status.st_dev), ' ');
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    if (line.find(device) == std::string::npos) continue;
    if (line.find(" mfs\\043") != std::string::npos) return FileSystem::moosefs;
    if (line.find(" - fuse.glusterfs ") != std::string::npos) return FileSystem::gluster;
  }
  return FileSystem::shared;
}

FileSystem file_system_of(const std::filesystem::path& path) {
  struct statfs status{};
  if (::statfs(path.c_str(), &status) != 0) return FileSystem::shared;
  switch (static_cast<std::uint32_t>(status.f_type)) {
    case 0xef53:      // ext2, ext3, ext4
    case 0x58465342:  // XFS
    case 0x9123683e:  // Btrfs
    case 0x2fc12fc1:  // ZFS
    case 0xf2f52010:  // F2FS
    case tmpfs_magic:
    case 0x794c7630:  // overlayfs
      return FileSystem::local;
    case 0x0bd00bd0:
      return FileSystem::lustre;
    case 0x65735546:  // FUSE
      return file_system_behind_fuse(path);
    default:
      return FileSystem::shared;
  }
}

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

std::unique_ptr<OpenFile> open_existing(const std::filesystem::path& path, int flags) {
  std::unique_ptr<OpenFile> file = open_posix_file(path, flags);
  if (!file) throw_io((flags & O_CREAT) != 0 ? "create" : "open", path, ENOENT);
  return file;
}

class PosixStore final : public Store {
 public:
  using Path = std::filesystem::path;

  PosixStore(std::optional<FileSystem> file_system, std::string client)
      : file_system_(file_system), client_(client.empty() ? host_identity() : std::move(client)) {}

  [[nodiscard]] FileSystem file_system(const Path& path) const override {
    return file_system_ ? *file_system_ : file_system_of(path);
  }
  [[nodiscard]] bool is_memory(const Path& path) const override {
    struct statfs status{};
    return ::statfs(path.c_str(), &status) == 0 && std::cmp_equal(status.f_type, tmpfs_magic);
  }
  [[nodiscard]] std::string client() const override { return client_; }

  std::unique_ptr<OpenFile> open(const Path& path, int flags) override {
    return open_posix_file(path, flags);
  }

  /// Lustre fixes the striping now.
  std::unique_ptr<OpenFile> create(const Path& path, std::optional<Striping> striping) override {
    constexpr int flags = O_RDWR | O_CREAT | O_EXCL;
    if (!striping || file_system(directory_of(path)) != FileSystem::lustre)
      return open_existing(path, flags);
    {
      const auto file = open_existing(path, flags | lustre_delay_create);
      LustreLayout layout{.stripe_bytes = striping->unit_bytes, .stripe_count = striping->count};
      if (::ioctl(file->descriptor(), lustre_set_stripe, &layout) != 0) {
        const std::string reason = std::generic_category().message(errno);
        log_warning(cat("Lustre refused the striping hints, so its defaults apply: ", reason));
      }
    }
    // An ordinary open gives the file the default layout, if it has none by now.
    return open_existing(path, O_RDWR);
  }

  [[nodiscard]] FileStatus status(const Path& path, bool follow) const override {
    struct stat found{};
    if ((follow ? ::stat(path.c_str(), &found) : ::lstat(path.c_str(), &found)) != 0) {
      if (!is_absence(errno) && errno != ENOTDIR) throw_io("examine", path);
      return {};
    }
    auto type = S_ISDIR(found.st_mode) ? FileStatus::Type::directory : FileStatus::Type::file;
    if (S_ISLNK(found.st_mode)) type = FileStatus::Type::link;
    return {type,
            found.st_dev,
            found.st_ino,
            static_cast<std::uint64_t>(found.st_size),
            (found.st_mtim.tv_sec * 1'000'000'000) + found.st_mtim.tv_nsec,
            found.st_nlink};
  }

  void for_each_name(const Path& directory,
                     const std::function<void(std::string_view)>& visit) const override {
    const std::unique_ptr<DIR, int (*)(DIR*)> names(::opendir(directory.c_str()), ::closedir);
    if (!names && errno != ENOENT && errno != ENOTDIR) throw_io("list", directory);
    while (names) {
      errno = 0;
      // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
      const dirent* entry = ::readdir(names.get());
      if (entry == nullptr && errno != 0) throw_io("list", directory);
      if (entry == nullptr) return;
      if (const std::string_view name = entry->d_name; name != "." && name != "..") visit(name);
    }
  }

  [[nodiscard]] Path canonical(const Path& path) const override {
    std::error_code error;
    Path whole = std::filesystem::canonical(path, error);
    if (error) throw_io("examine", path, error.value());
    return whole;
  }

  bool make_directory(const Path& directory) override {
    if (::mkdir(directory.c_str(), 0777) == 0) return true;
    if (errno != EEXIST) throw_io("create the directory", directory);
    return false;
  }

  void make_private_directory(const Path& directory) override {
    if (::mkdir(directory.c_str(), 0700) == 0) return;
    if (errno != EEXIST) throw_io("create the directory", directory);
    struct stat found{};
    if (::lstat(directory.c_str(), &found) != 0) throw_io("examine", directory);
    if (!S_ISDIR(found.st_mode) || found.st_uid != ::geteuid())
      throw IoError(cat(quote(directory), " is there already, and is no directory of this user's"));
  }

  void remove_empty_directory(const Path& directory) override { ::rmdir(directory.c_str()); }

  void sync_directory(const Path& directory) override {
    const auto handle = open_existing(directory, O_RDONLY | O_DIRECTORY);
    while (::fsync(handle->descriptor()) != 0) {
      // Some network file systems have no such call; their renames are synchronous.
      if (errno == EINVAL || errno == EOPNOTSUPP) return;
      if (errno != EINTR) throw_io("sync the directory", directory);
    }
  }

  bool rename(const Path& from, const Path& to) override {
    while (std::rename(from.c_str(), to.c_str()) != 0) {
      const int error = errno;
      if (is_absence(error)) return false;
      if (error != EINTR) throw_io(cat("rename ", quote(from), " to"), to, error);
    }
    return true;
  }

  bool remove(const Path& path) override {
    while (::unlink(path.c_str()) != 0) {
      if (is_absence(errno)) return false;
      if (errno != EINTR) throw_io("delete", path);
    }
    return true;
  }

  bool hard_link(const Path& target, const Path& link) override {
    return try_link(::link, target, link);
  }
  bool symbolic_link(const Path& target, const Path& link) override {
    return try_link(::symlink, target, link);
  }

  [[nodiscard]] std::optional<Path> read_link(const Path& path) const override {
    std::error_code is_no_link;
    Path target = std::filesystem::read_symlink(path, is_no_link);
    return is_no_link ? std::nullopt : std::optional(std::move(target));
  }

 private:
  std::optional<FileSystem> file_system_;
  std::string client_;
};

}  // namespace

std::shared_ptr<Store> make_posix_store(std::optional<FileSystem> file_system, std::string client) {
  return std::make_shared<PosixStore>(file_system, std::move(client));
}

}  // namespace relight::detail
