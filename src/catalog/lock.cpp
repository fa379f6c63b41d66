#include "catalog/lock.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/clock.hpp"
#include "base/failure.hpp"
#include "base/hash.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "catalog/control_files.hpp"
#include "state/json.hpp"
#include "store/directory.hpp"

namespace relight::detail {
namespace {

std::string this_process() { return cat("process ", ::getpid(), " on ", host_name()); }

std::string describe_self() {
  const std::string job = environment_variable("SLURM_JOB_ID");
  const std::string holder = cat(this_process(), job.empty() ? "" : cat(" (Slurm job ", job, ")"),
                                 ", since ", format_time(unix_time()));
  return to_json(Value::Map{{"version", control_version}, {"holder", holder}}) + "\n";
}

std::string describe_holder(const std::filesystem::path& directory) {
  try {
    // Opened anew, since what this client has cached may be about an earlier holder.
    const File file(directory / in_run::lock, O_RDONLY);
    const std::string text = file.read_at(0, std::min<std::uint64_t>(file.size(), 4096));
    return printable(from_json(text.substr(0, text.find('\n'))).at("holder").string());
  } catch (const Error&) {
    return "another process";
  }
}

/// A notebook's cell that is run again makes the new Run while the old one lives.
std::string advice_for(std::string_view holder) {
  const std::string self = this_process();
  if (!holder.starts_with(self + ',') && !holder.starts_with(self + ' ')) return "";
  return "; that is this process, so end its earlier Run first (in Python, with `close`)";
}

}  // namespace

DirectoryLock::DirectoryLock(std::filesystem::path directory, std::chrono::milliseconds timeout)
    : directory_(std::move(directory)),
      file_(directory_ / in_run::lock, O_RDWR | O_CREAT | O_NOFOLLOW) {
  OtherClaims others(directory_);
  if (!try_acquire(others)) {
    if (timeout.count() > 0 || lock_ != OpenFile::Lock::busy) {
      const std::string holder = describe_holder(directory_);
      log_info(cat("waiting for ", holder, " to leave ", quote(directory_), advice_for(holder)));
    }
    const Stopwatch waited;
    retry_for(std::chrono::milliseconds::max(), [&] {
      if (try_acquire(others)) return true;
      const bool is_held = lock_ == OpenFile::Lock::busy || others.show_life();
      if (!is_held || std::chrono::duration<double>(waited.seconds()) < timeout) return false;
      const std::string holder = describe_holder(directory_);
      throw IoError(cat(quote(directory_), " is locked by ", holder, "; waited ", timeout.count(),
                        " ms", advice_for(holder)));
    });
  }
  exclusive_ = lock_ != OpenFile::Lock::unsupported || others.any_was_evicted();
  if (lock_ == OpenFile::Lock::unsupported) {
    log_warning(cat("the file system of ", quote(directory_), " has no locks. Make sure that no ",
                    "job of an earlier release of Relight writes there."));
  }
  write_holder();
}

bool DirectoryLock::try_acquire(OtherClaims& others) {
  if (lock_ == OpenFile::Lock::busy) lock_ = file_.try_lock();
  const bool is_locked = lock_ == OpenFile::Lock::busy;
  others.evict_the_dead(is_locked);
  if (others.remain() || (is_locked && !others.any_was_evicted())) return false;
  if (try_claim()) return true;
  // Two jobs that start together have both stepped back, and must not meet again.
  std::this_thread::sleep_for(std::chrono::milliseconds(unique_number() % 200));
  return false;
}

bool DirectoryLock::try_claim() {
  try {
    claim_.emplace(directory_);
  } catch (const IoError& error) {
    // Only the holder can make room, so the lock alone must do until then.
    log_warning(error.what());
    return true;
  }
  // Each job claims and then looks, so that of any two, at least one sees the other.
  if (claim_->is_contested()) claim_.reset();
  return claim_.has_value();
}

void DirectoryLock::write_holder() {
  // In place, since the lock is on this very file. Only the first line is read.
  const std::string self = describe_self();
  try {
    file_.write_at(0, self);
    file_.truncate(self.size());
    // So that a job on another host can say who has the lock.
    file_.sync();
  } catch (const IoError& error) {
    log_warning(error.what());  // the lock holds, and only its holder can make room on a full disk
  }
}

/// Every job leaves the lock's file behind. If that is gone as well as the claim, then it is the
/// user who has emptied the directory, and no other job has been here since.
bool DirectoryLock::lock_emptied_directory() {
  if (is_present(file_.path())) return false;
  make_directories(directory_);
  file_ = File(file_.path(), O_RDWR | O_CREAT | O_EXCL);
  lock_ = file_.try_lock();
  if (lock_ == OpenFile::Lock::busy || !try_claim()) return false;
  write_holder();
  return true;
}

void DirectoryLock::confirm() {
  if (!is_lost_) is_lost_ = claim_ ? !claim_->renew() && !lock_emptied_directory() : !try_claim();
  if (is_lost_) {
    throw IoError(cat("this job has lost ", quote(directory_), ", and will change nothing there: ",
                      "its claim was deleted, as another job does when it takes over. The last to ",
                      "lock the directory was ", describe_holder(directory_)));
  }
  try {
    // The server has kept a dead host's lock for a while.
    if (lock_ == OpenFile::Lock::busy) lock_ = file_.try_lock();
  } catch (const IoError&) {
    return;  // the claim holds without it
  }
}

void DirectoryLock::replace_file(const char* name, std::string_view bytes) {
  detail::replace_file(directory_ / name, bytes, [&] { confirm(); });
}

}  // namespace relight::detail
