#include "checkpoint/destination.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "checkpoint/commit_order.hpp"
#include "comm/agreement.hpp"
#include "store/directory.hpp"
#include "transfer/movers.hpp"
#include "transfer/shared_file.hpp"

namespace relight::detail {
namespace {

class FileDestination final : public Destination {
 public:
  FileDestination(std::filesystem::path path, SaveOptions options, bool is_root,
                  std::shared_ptr<bool> has_warned)
      : path_(std::move(path)), options_(std::move(options)), has_warned_(std::move(has_warned)) {
    if (is_root) turn_.emplace(behind_links(path_));
  }

  Medium& open(Group& group, const WritePlan& plan) override {
    plan_ = &plan;
    temporary_path_ = from_root(group, [&] {
      create_temporary();
      return temporary_->path().native();
    });
    file_ = std::make_unique<SharedFile>(group, temporary_path_, Direction::write, options_.io,
                                         options_.tuning, Fingerprint{plan.file_bytes()});
    file_->leave_pages_to_root(plan.metadata());
    return *file_;
  }

  void complete(const Phase& phase) override {
    const auto check = [&] {
      if (file_->needs_read_back()) phase("read_back", [&] { read_back(); });
    };
    // Where it can, while the disk is still busy.
    if (file_->on_one_host()) check();
    phase("sync", [&] { file_->sync_and_close(); });
    if (!file_->on_one_host()) check();
  }

  /// The commit. The order is what makes a kill or a power cut at any moment safe:
  /// 1. Every writer has synced its data by now, so the checksums that follow describe the disk.
  /// 2. The index and the seal are written and synced. Without this sync the rename could reach the
  ///    disk first, and a power cut would leave a torn file in place of the old checkpoint.
  /// 3. The rename replaces the old file atomically, so whatever has the name is whole.
  /// 4. The directory is synced, since retention must delete nothing for a name that may yet be
  /// lost.
  void commit(const CommitHooks& hooks) override {
    on_root(file_->group(), [&] {
      // Opened anew, so that an NFS client drops pages that other hosts have written to since.
      File file(temporary_path_, O_RDWR);
      if (file_->io() == Io::collective) FileBuilder::check_structure(file, plan_->layout());
      hooks.write_seal(file);
      file.sync();
      file.close();
      hooks.before();
      if (turn_) turn_->commit_unless_overtaken([&] { temporary_->replace_target(); });
      hooks.after();
    });
  }

 private:
  void create_temporary() {
    if (names_directory(path_)) throw_io("write", path_, EISDIR);
    temporary_ = std::make_unique<TemporaryName>(behind_links(path_));
    try {
      File file = File::create(temporary_->path(), Striping::from_hints(options_.tuning.hints));
      file.inherit_permissions(path_);
      if (!file.preallocate(plan_->file_bytes()) && !std::exchange(*has_warned_, true)) {
        log_warning(cat("the file system of ", quote(path_), " cannot reserve space, ",
                        "so a full disk will show only while writing"));
      }
      FileBuilder::begin(file, plan_->layout());
      file.close();
    } catch (const IoError&) {
      rethrow_with(cat("cannot save ", quote(path_)));
    }
  }

  void read_back() {
    SharedFile file(file_->group(), temporary_path_, Direction::read, Io::direct, options_.tuning,
                    Fingerprint{plan_->file_bytes()});
    // This host's pages show what it wrote, and not what another has written over them.
    if (!file.on_one_host()) file.drop_cache();
    const std::vector<std::size_t> wrong = verify_regions(file, plan_->written_regions());
    if (wrong.empty()) return;
    const auto labels = [&] { return list_some(plan_->all_regions().labels(wrong)); };
    throw IoError(cat("cannot save ", quote(path_),
                      ": MPI-IO reported no error, but did not write ",
                      from_root(file.group(), labels)));
  }

  std::filesystem::path path_;
  SaveOptions options_;
  std::shared_ptr<bool> has_warned_;
  const WritePlan* plan_ = nullptr;
  // Only on rank 0.
  std::optional<CommitTurn> turn_;
  std::unique_ptr<TemporaryName> temporary_;

  std::filesystem::path temporary_path_;
  std::unique_ptr<SharedFile> file_;
};

}  // namespace

std::unique_ptr<Destination> file_destination(const std::filesystem::path& path,
                                              const SaveOptions& options, bool is_root,
                                              std::shared_ptr<bool> has_warned) {
  return std::make_unique<FileDestination>(path, options, is_root, std::move(has_warned));
}

}  // namespace relight::detail
