#include "transfer/shared_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "base/clock.hpp"
#include "base/hash.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "comm/agreement.hpp"
#include "store/directory.hpp"
#include "transfer/collective_io.hpp"
#include "transfer/plan.hpp"
#include "transfer/posix_mover.hpp"
#include "transfer/settings.hpp"

namespace relight::detail {
namespace {

Site survey(Group& group, const std::filesystem::path& path) {
  const std::shared_ptr<Store> store = store_of(path);
  const std::uint64_t host = mix(0, store->client());
  std::array<std::uint64_t, 2> greatest = {
      group.is_root() ? static_cast<unsigned>(store->file_system(path)) : 0,
      static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE))};
  group.all_reduce(greatest, Group::Reduction::max);
  return {group.all_equal(host), static_cast<FileSystem>(greatest[0]), greatest[1]};
}

void log_choice_once(Direction direction, Io io) {
  static std::array<std::atomic<Io>, 2> last_logged{};
  if (last_logged.at(static_cast<std::size_t>(direction)).exchange(io) == io) return;
  log_info(
      cat("io=auto ", direction == Direction::write ? "writes" : "reads", " with ", name_of(io)));
}

}  // namespace

SharedFile::SharedFile(Group& group, std::filesystem::path path, Direction direction, Io io,
                       IoTuning tuning, Fingerprint fingerprint)
    : group_(group), path_(std::move(path)), io_(io), tuning_(std::move(tuning)) {
  const Site site = survey(group, path_);
  on_one_host_ = site.one_host;
  const bool automatic = io == Io::automatic;
  if (automatic) io_ = choose_io(site, direction, fingerprint.file_bytes);

  const bool wait = !group.is_root() && (!automatic || may_see_late(site));
  const auto timeout = wait ? tuning_.visibility_timeout : std::chrono::milliseconds(0);
  const bool is_needed = io_ != Io::gather || group.is_root();
  bool unseen = false;
  on_all(group, [&] { unseen = is_needed && !try_open(direction, fingerprint); });
  if (group.any(unseen)) open_late(direction, fingerprint, unseen, timeout, automatic);
  if (automatic && group.is_root()) log_choice_once(direction, io_);
  if (direction == Direction::write && io_ == Io::direct)
    paging_.page_bytes = exclusive_bytes(site);
  // MPI-IO would let hosts take turns at a part that large, and each turn takes seconds.
  has_one_writer_ = direction == Direction::write && io_ == Io::collective &&
                    exclusive_bytes(site) > window_bytes;
  if (has_one_writer_) tuning_.hints.emplace("cb_nodes", "1");
}

void SharedFile::open_late(Direction direction, Fingerprint& fingerprint, bool unseen,
                           std::chrono::milliseconds timeout, bool may_gather) {
  // A running job replaces last.h5 at each save. Then only rank 0 still has the file.
  bool is_replaced = false;
  on_root(group_, [&] {
    is_replaced = unseen || !try_open(direction, fingerprint);
    if (is_replaced) file_ = std::move(fingerprint.roots_file);
    if (!file_) throw IoError(cat(quote(path_), " was replaced or removed while in use"));
  });
  is_replaced = group_.any(is_replaced);
  on_all(group_, [&] {
    if (is_replaced || !unseen) return;
    unseen = !retry_for(timeout, [&] { return try_open(direction, fingerprint); });
    if (!unseen || may_gather) return;
    throw IoError(cat("after ", timeout.count(), " ms, ", host_name(),
                      " still does not see rank 0's ", quote(path_),
                      "; if the directory is not shared, use io=gather"));
  });
  if (group_.any(unseen || is_replaced)) io_ = Io::gather;
}

bool SharedFile::try_open(Direction direction, const Fingerprint& fingerprint) {
  // Of a file that is open for reading too, NFS first reads each page that is written in part.
  file_ = File::open_if_present(path_, direction == Direction::write ? O_WRONLY : O_RDONLY);
  const auto is_roots = [&] {
    try {
      return file_->size() == fingerprint.file_bytes &&
             file_->read_at(0, fingerprint.first_bytes.size()) == fingerprint.first_bytes;
    } catch (const StaleFile&) {
      return false;
    }
  };
  if (file_ && is_roots()) return true;
  file_.reset();
  // Opening the directory makes an NFS client check what it has cached about it.
  File::open_if_present(directory_of(path_), O_RDONLY | O_DIRECTORY);
  return false;
}

const Aggregators& SharedFile::aggregators() {
  if (aggregators_) return *aggregators_;
  if (routed_like() == Io::gather) return aggregators_.emplace();
  return aggregators_.emplace(on_one_host_
                                  ? Aggregators::all_ranks(group_)
                                  : Aggregators::by_host(group_, store_of(path_)->client()));
}

void SharedFile::move(Transfer& transfer) {
  const Aggregators& chosen = aggregators();
  if (io_ == Io::collective && file_) {
    group_.collective_io()->move(group_, chosen, *file_, tuning_, transfer);
  } else {
    move_plainly(transfer);
  }
}

void SharedFile::move_plainly(Transfer& transfer) {
  move_with_posix(group_,
                  {aggregators(), tuning_.threads, on_one_host_ && io_ != Io::gather, paging_},
                  file_ ? &*file_ : nullptr, transfer);
}

void SharedFile::sync_and_close() {
  // This descriptor was open before MPI-IO wrote, so it hears of write-back errors there too.
  on_all(group_, [&] {
    if (!file_) return;
    file_->sync();
    file_->close();
  });
}

}  // namespace relight::detail
