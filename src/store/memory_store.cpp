#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <mutex>
#include <vector>

#include "base/failure.hpp"
#include "base/host.hpp"
#include "base/text.hpp"
#include "store/store.hpp"

namespace relight::detail {
namespace {

/// A file or a directory, which lives as long as it has a name or is open.
struct Inode {
  std::mutex mutex;
  FileStatus status;
  std::string bytes;
  bool is_locked = false;

  void touch() {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    status.modified_ns =
        std::max<std::int64_t>(std::chrono::nanoseconds(now).count(), status.modified_ns + 1);
    status.bytes = bytes.size();
  }
};

class MemoryFile final : public OpenFile {
 public:
  MemoryFile(std::filesystem::path path, std::shared_ptr<Inode> node, bool may_write)
      : path_(std::move(path)), node_(std::move(node)), may_write_(may_write) {}
  ~MemoryFile() override { close(); }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  void read_at(std::uint64_t offset, char* out, std::uint64_t size) const override {
    const std::scoped_lock lock(node_->mutex);
    const std::string& bytes = node_->bytes;
    if (size == 0) return;
    if (offset > bytes.size() || size > bytes.size() - offset)
      throw DamagedError(cat(quote(path_), " is cut short at byte ", bytes.size()));
    bytes.copy(out, size, offset);
  }

  [[nodiscard]] std::string read_all() const override {
    const std::scoped_lock lock(node_->mutex);
    return node_->bytes;
  }

  void write_at(std::uint64_t offset, std::string_view bytes) override {
    change([&](std::string& all) {
      all.resize(std::max<std::size_t>(all.size(), offset + bytes.size()));
      bytes.copy(all.data() + offset, bytes.size());
    });
  }

  bool preallocate(std::uint64_t size) override {
    truncate(size);
    return true;
  }

  void truncate(std::uint64_t size) override {
    change([&](std::string& all) { all.resize(size); });
  }

  [[nodiscard]] std::uint64_t size() const override {
    const std::scoped_lock lock(node_->mutex);
    if (node_->status.type == FileStatus::Type::directory) throw_io("read", path_, EISDIR);
    return node_->bytes.size();
  }

  void sync() override {}

  void close() override {
    const std::scoped_lock lock(node_->mutex);
    if (has_lock_) node_->is_locked = has_lock_ = false;
  }

  Lock try_lock() override {
    const std::scoped_lock lock(node_->mutex);
    if (!node_->is_locked) node_->is_locked = has_lock_ = true;
    return has_lock_ ? Lock::taken : Lock::busy;
  }

  [[nodiscard]] std::unique_ptr<OpenFile> duplicate(int /*least_descriptor*/) const override {
    return std::make_unique<MemoryFile>(path_, node_, may_write_);
  }

 private:
  void change(const std::function<void(std::string&)>& work) {
    if (!may_write_) throw_io("write", path_, EBADF);
    const std::scoped_lock lock(node_->mutex);
    try {
      work(node_->bytes);
    } catch (const std::bad_alloc&) {
      throw_io("write", path_, ENOSPC);
    }
    node_->touch();
  }

  std::filesystem::path path_;
  std::shared_ptr<Inode> node_;
  bool may_write_;
  bool has_lock_ = false;
};

class MemoryStore final : public Store {
 public:
  using Path = std::filesystem::path;
  using Type = FileStatus::Type;

  explicit MemoryStore(const Path& root) { add(root, Type::directory); }

  [[nodiscard]] FileSystem file_system(const Path& /*path*/) const override {
    return FileSystem::local;
  }
  [[nodiscard]] std::string client() const override {
    return cat(host_identity(), ' ', ::getpid());
  }

  std::unique_ptr<OpenFile> open(const Path& path, int flags) override {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Inode> node = find(path);
    const bool may_write = (flags & O_ACCMODE) != O_RDONLY;
    if (node && (flags & O_EXCL) != 0) throw_io("create", path, EEXIST);
    if (may_write && is_directory(path)) throw_io("open", path, EISDIR);
    if (!node && (flags & O_CREAT) != 0 && is_directory(path.parent_path()))
      node = add(path, Type::file);
    if (!node) return nullptr;
    auto file = std::make_unique<MemoryFile>(path, node, may_write);
    if ((flags & O_TRUNC) != 0) file->truncate(0);
    return file;
  }

  std::unique_ptr<OpenFile> create(const Path& path,
                                   std::optional<Striping> /*striping*/) override {
    std::unique_ptr<OpenFile> file = open(path, O_RDWR | O_CREAT | O_EXCL);
    if (!file) throw_io("create", path, ENOENT);
    return file;
  }

  [[nodiscard]] FileStatus status(const Path& path, bool /*follow*/) const override {
    const std::scoped_lock lock(mutex_);
    const std::shared_ptr<Inode> node = find(path);
    if (!node) return {};
    const std::scoped_lock unchanging(node->mutex);
    return node->status;
  }

  void for_each_name(const Path& directory,
                     const std::function<void(std::string_view)>& visit) const override {
    std::vector<std::string> names;
    {
      const std::scoped_lock lock(mutex_);
      for (const auto& [path, node] : nodes_) {
        if (path.parent_path() == key_of(directory)) names.push_back(path.filename());
      }
    }
    for (const std::string& name : names) visit(name);
  }

  [[nodiscard]] Path canonical(const Path& path) const override {
    if (status(path, true).type == Type::absent) throw_io("examine", path, ENOENT);
    return key_of(path);
  }

  bool make_directory(const Path& directory) override {
    const std::scoped_lock lock(mutex_);
    if (find(directory)) return false;
    if (!is_directory(key_of(directory).parent_path()))
      throw_io("create the directory", directory, ENOENT);
    add(directory, Type::directory);
    return true;
  }

  void sync_directory(const Path& /*directory*/) override {}

  bool rename(const Path& from, const Path& to) override {
    const std::scoped_lock lock(mutex_);
    if (!find(from) || !is_directory(to.parent_path())) return false;
    const std::shared_ptr<Inode> node = file_for(from, to, "rename");
    if (node == find(to)) return true;
    unlink(to);
    nodes_.erase(key_of(from));
    nodes_[key_of(to)] = node;
    return true;
  }

  bool remove(const Path& path) override {
    const std::scoped_lock lock(mutex_);
    return unlink(path);
  }

  bool hard_link(const Path& target, const Path& link) override {
    const std::scoped_lock lock(mutex_);
    const std::shared_ptr<Inode> node = file_for(target, link, "link");
    if (!nodes_.try_emplace(key_of(link), node).second) throw_io("link", link, EEXIST);
    ++node->status.links;
    return true;
  }

 private:
  static Path key_of(const Path& path) { return (path / "").lexically_normal().parent_path(); }

  [[nodiscard]] std::shared_ptr<Inode> find(const Path& path) const {
    const auto found = nodes_.find(key_of(path));
    return found == nodes_.end() ? nullptr : found->second;
  }

  [[nodiscard]] bool is_directory(const Path& path) const {
    const std::shared_ptr<Inode> node = find(path);
    return node && node->status.type == Type::directory;
  }

  /// The file that is to get another name.
  [[nodiscard]] std::shared_ptr<Inode> file_for(const Path& from, const Path& to,
                                                const char* action) const {
    std::shared_ptr<Inode> node = find(from);
    if (!node || !is_directory(to.parent_path())) throw_io(action, from, ENOENT);
    if (is_directory(from)) throw_io(action, from, EISDIR);
    return node;
  }

  std::shared_ptr<Inode> add(const Path& path, Type type) {
    const auto node = std::make_shared<Inode>();
    node->status = {.type = type, .inode = ++inodes_, .links = 1};
    node->touch();
    return nodes_[key_of(path)] = node;
  }

  bool unlink(const Path& path) {
    if (is_directory(path)) throw_io("delete", path, EISDIR);
    const auto name = nodes_.extract(key_of(path));
    if (name) --name.mapped()->status.links;
    return !name.empty();
  }

  /// It guards the names and the counts of links, and is taken before a node's.
  mutable std::mutex mutex_;
  std::map<Path, std::shared_ptr<Inode>> nodes_;
  std::uint64_t inodes_ = 0;
};

}  // namespace

std::shared_ptr<Store> make_memory_store(const std::filesystem::path& root) {
  return std::make_shared<MemoryStore>(root);
}

}  // namespace relight::detail
