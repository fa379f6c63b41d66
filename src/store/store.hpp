#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace relight::detail {

enum class FileSystem {
  /// Only this host writes to it directly.
  local,
  lustre,
  /// A host that writes holds a lock on the whole chunk, and others wait for seconds.
  moosefs,
  /// Its client reads much faster around the kernel's cache than through it.
  gluster,
  /// NFS, GPFS, BeeGFS, CephFS and whatever is not known.
  shared,
};

/// Zero leaves a setting to the directory's default.
struct Striping {
  std::uint16_t count = 0;
  std::uint32_t unit_bytes = 0;

  /// From `striping_factor` and `striping_unit`, if either is there. Throws UsageError.
  static std::optional<Striping> from_hints(const std::map<std::string, std::string>& hints);
};

/// What a name stands for. Two are equal only if the file was neither replaced nor written to.
struct FileStatus {
  enum class Type { absent, file, directory, link };

  Type type = Type::absent;
  /// Together they tell files apart.
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t bytes = 0;
  /// Since 1970.
  std::int64_t modified_ns = 0;
  /// How many names it has. This does not count in a comparison.
  std::uint64_t links = 0;

  bool operator==(const FileStatus& other) const {
    return type == other.type && device == other.device && inode == other.inode &&
           bytes == other.bytes && modified_ns == other.modified_ns;
  }
};

/// A file that is open. It stays the same file when its name is replaced or removed. Threads may
/// read and write different ranges at once. Every failure is an IoError that names the path.
class OpenFile {
 public:
  enum class Lock { taken, busy, unsupported };

  /// Ignores errors, so whoever wrote must call `close`.
  virtual ~OpenFile() = default;

  /// Fills all of `out`. Throws DamagedError if the file ends too soon.
  virtual void read_at(std::uint64_t offset, char* out, std::uint64_t size) const = 0;
  /// Reads a file that has just been opened to its end. It may be a pipe.
  [[nodiscard]] virtual std::string read_all() const = 0;
  /// Writes all bytes, and lengthens the file if need be. After a failure, any of them may be
  /// there. This client sees them at once. Others see them after `sync`, if they open the file
  /// after that.
  virtual void write_at(std::uint64_t offset, std::string_view bytes) = 0;
  /// Sets the length of an empty file. Returns whether the space is reserved too, so that no later
  /// write can run out of it.
  virtual bool preallocate(std::uint64_t size) = 0;
  virtual void truncate(std::uint64_t size) = 0;
  [[nodiscard]] virtual std::uint64_t size() const = 0;
  /// Returns when this client's writes would survive a power cut. It says nothing of the file's
  /// name. After a failure they may be lost for good, even if a second call succeeds.
  virtual void sync() = 0;
  /// Reports write errors that come late. No other call may follow.
  virtual void close() = 0;

  /// Does not wait. The lock ends when this is destroyed or the process dies, and a forked child
  /// does not keep it alive.
  virtual Lock try_lock() = 0;
  /// The same open file once more, under a descriptor of at least that number if it has one.
  [[nodiscard]] virtual std::unique_ptr<OpenFile> duplicate(int least_descriptor) const = 0;
  /// For MPI-IO and for child processes. -1 if the operating system does not know the file.
  [[nodiscard]] virtual int descriptor() const { return -1; }

  // Hints, which a store may ignore. They never fail.
  /// Has the disk start on this range, so that `sync` finds little left to do.
  virtual void start_writeback(std::uint64_t /*offset*/, std::uint64_t /*size*/) {}
  /// Takes the permissions of the file at that path, if there is one.
  virtual void inherit_permissions(const std::filesystem::path& /*other*/) {}
  /// Forgets the synced pages that this client has of the file.
  virtual void drop_cache() const {}
  /// Whether reading ahead would gain nothing.
  [[nodiscard]] virtual bool seems_cached() const { return true; }
  /// The same file, for reads of whole pages that bypass the cache. Null if it cannot be had.
  [[nodiscard]] virtual std::unique_ptr<OpenFile> without_cache() const { return nullptr; }
};

/// Where bytes live: the only way to a checkpoint and to a run's files. All calls are safe from any
/// thread. A failure is an IoError that names the path, and leaves the names as they were.
///
/// A change of names is seen at once by this client, and is durable after `sync_directory`. Other
/// clients may see it late, depending on the `file_system`.
class Store {
 public:
  virtual ~Store() = default;

  /// Decides how several hosts may write to one file.
  [[nodiscard]] virtual FileSystem file_system(const std::filesystem::path& path) const = 0;
  /// Whether files there take up the host's memory.
  [[nodiscard]] virtual bool is_memory(const std::filesystem::path& /*path*/) const { return true; }
  /// The same for all processes that share one cache of the store, which is to say one host.
  [[nodiscard]] virtual std::string client() const = 0;

  /// `flags` are those of open(2). Every store honors the access mode, O_CREAT, O_EXCL and O_TRUNC.
  /// Returns null if there is no such file, or no directory to create it in.
  virtual std::unique_ptr<OpenFile> open(const std::filesystem::path& path, int flags) = 0;
  /// Makes a file that must not exist yet, for any number of clients to write their parts into.
  virtual std::unique_ptr<OpenFile> create(const std::filesystem::path& path,
                                           std::optional<Striping> striping) = 0;
  /// Gives a file that is whole and synced its final name, atomically and durably. A reader finds
  /// either the old file or the new one, also after a power cut. Unlike the other calls, it may
  /// have taken effect though it throws.
  virtual void commit(const std::filesystem::path& temporary, const std::filesystem::path& path);

  /// Of a symbolic link's target if it is to `follow` that, and else of the link.
  [[nodiscard]] virtual FileStatus status(const std::filesystem::path& path, bool follow) const = 0;
  /// In no order. There are none if there is no such directory.
  virtual void for_each_name(const std::filesystem::path& directory,
                             const std::function<void(std::string_view)>& visit) const = 0;
  /// The one absolute path of something that exists.
  [[nodiscard]] virtual std::filesystem::path canonical(
      const std::filesystem::path& path) const = 0;

  /// Its parent must exist. Returns false if the name is taken.
  virtual bool make_directory(const std::filesystem::path& directory) = 0;
  /// The same for a place where others may write too. Only this user may enter the directory, and
  /// it throws if the name is taken by anything but such a one.
  virtual void make_private_directory(const std::filesystem::path& directory) {
    make_directory(directory);
  }
  /// Does nothing unless there is such a directory, and it is empty. A store may leave it even
  /// then.
  virtual void remove_empty_directory(const std::filesystem::path& /*directory*/) {}
  virtual void sync_directory(const std::filesystem::path& directory) = 0;
  /// Replaces `to` atomically. If both are names of one file, both stay. Returns false if there is
  /// no such file, or no directory to move it to. Every client has the server decide that.
  [[nodiscard]] virtual bool rename(const std::filesystem::path& from,
                                    const std::filesystem::path& to) = 0;
  /// Returns false if there was no such file.
  virtual bool remove(const std::filesystem::path& path) = 0;

  /// These two return false if the store has no such links. The name `link` must be free.
  virtual bool hard_link(const std::filesystem::path& /*target*/,
                         const std::filesystem::path& /*link*/) {
    return false;
  }
  virtual bool symbolic_link(const std::filesystem::path& /*target*/,
                             const std::filesystem::path& /*link*/) {
    return false;
  }
  /// Nothing unless it is a symbolic link.
  [[nodiscard]] virtual std::optional<std::filesystem::path> read_link(
      const std::filesystem::path& /*path*/) const {
    return std::nullopt;
  }
};

/// The operating system's files. The two arguments stand in for what it would find out by itself.
std::shared_ptr<Store> make_posix_store(std::optional<FileSystem> file_system = std::nullopt,
                                        std::string client = {});
/// Files in this process's memory, which no other rank sees. At first it has only `root`.
std::shared_ptr<Store> make_memory_store(const std::filesystem::path& root);

/// The operating system's, unless another is mounted at the path or above it.
std::shared_ptr<Store> store_of(const std::filesystem::path& path);

/// While it lives, `store` has all paths that start with `root`.
class Mount {
 public:
  Mount(std::filesystem::path root, std::shared_ptr<Store> store);
  ~Mount();
  Mount(const Mount&) = delete;
  Mount& operator=(const Mount&) = delete;

 private:
  std::filesystem::path root_;
};

}  // namespace relight::detail
