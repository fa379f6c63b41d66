#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "comm/group.hpp"
#include "relight/checkpoint.hpp"
#include "store/file.hpp"
#include "transfer/medium.hpp"
#include "transfer/page_writer.hpp"

namespace relight::detail {

/// A path such as `last.h5` may name another file on another host, or a moment later, and a host
/// may see only a part of a new file. So a rank accepts only a file that looks like this.
struct Fingerprint {
  std::uint64_t file_bytes = 0;
  std::string first_bytes{};
  /// On rank 0, the file itself if it is open. That stays the same when its name is replaced.
  std::optional<File> roots_file{};
};

/// A file that rank 0 has, open on the ranks that the mode needs. All of it is collective.
class SharedFile final : public Medium {
 public:
  SharedFile(Group& group, std::filesystem::path path, Direction direction, Io io, IoTuning tuning,
             Fingerprint fingerprint);

  [[nodiscard]] Io io() const override { return io_; }
  [[nodiscard]] Io routed_like() const override { return has_one_writer_ ? Io::gather : io_; }
  [[nodiscard]] Group& group() const override { return group_; }

  /// Whether writes can go wrong without an error: OMPIO reports success when one of its
  /// aggregators has failed, and MPI-IO may let two hosts write into one page.
  [[nodiscard]] bool needs_read_back() const { return io_ == Io::collective; }

  /// Whether each rank sees the others' writes before they are synced.
  [[nodiscard]] bool on_one_host() const { return on_one_host_; }

  /// Keeps other hosts from writing to the pages of these ranges, which are in ascending order.
  void leave_pages_to_root(std::vector<Range> metadata) { paging_.metadata = std::move(metadata); }
  void drop_cache() const {
    if (file_) file_->drop_cache();
  }

  void move(Transfer& transfer) override;
  void move_plainly(Transfer& transfer) override;
  void leave_to_root() override {
    io_ = Io::gather;
    aggregators_.reset();
  }
  /// Every writer's bytes are on disk when this returns.
  void sync_and_close();

 private:
  /// When some rank has not found the file at once.
  void open_late(Direction direction, Fingerprint& fingerprint, bool unseen,
                 std::chrono::milliseconds timeout, bool may_gather);
  bool try_open(Direction direction, const Fingerprint& fingerprint);
  const Aggregators& aggregators();

  Group& group_;
  std::filesystem::path path_;
  Io io_;
  IoTuning tuning_;
  Paging paging_;
  std::optional<Aggregators> aggregators_;
  bool on_one_host_ = false;
  bool has_one_writer_ = false;
  std::optional<File> file_;
};

}  // namespace relight::detail
