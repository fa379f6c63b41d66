#include "catalog/lock.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include <mutex>
#include <set>

#include "base/clock.hpp"
#include "base/environment.hpp"
#include "base/failure.hpp"
#include "base/file_system.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "catalog/control_files.hpp"
#include "state/json.hpp"

namespace relight::detail {
namespace {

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

std::string describe_self() {
  const std::string job = environment_variable("SLURM_JOB_ID");
  const std::string holder =
      cat("process ", ::getpid(), " on ", host_name(),
          job.empty() ? "" : cat(" (Slurm job ", job, ")"), ", since ", format_time(unix_time()));
  return to_json(Value::Map{{"version", control_version}, {"holder", holder}}) + "\n";
}

std::string describe_holder(const File& file) {
  try {
    const std::string text = file.read_at(0, std::min<std::uint64_t>(file.size(), 4096));
    return printable(from_json(text.substr(0, text.find('\n'))).at("holder").string());
  } catch (const Error&) {
    return "another process";
  }
}

}  // namespace

DirectoryLock::DirectoryLock(const std::filesystem::path& directory,
                             std::chrono::milliseconds timeout)
    : file_(directory / in_run::lock, O_RDWR | O_CREAT | O_NOFOLLOW) {
  if (!try_lock()) {
    if (timeout.count() > 0) {
      log_info(cat("waiting for ", describe_holder(file_), " to leave ", quote(directory)));
    }
    if (!retry_for(timeout, [&] { return try_lock(); })) {
      throw IoError(cat(quote(directory), " is locked by ", describe_holder(file_), "; waited ",
                        timeout.count(), " ms"));
    }
  }
  // In place, since the lock is on this very file. Only the first line is read.
  const std::string self = describe_self();
  try {
    file_.write_at(0, self);
    if (::ftruncate(file_.descriptor(), std::ssize(self)) != 0) throw_io("write", file_.path());
    // So that a job on another host can say who has the lock.
    file_.sync();
  } catch (const IoError& error) {
    log_warning(error.what());  // the lock holds, and only its holder can make room on a full disk
  }
  HeldLocks::instance().add(file_.descriptor());
}

DirectoryLock::~DirectoryLock() { HeldLocks::instance().remove(file_.descriptor()); }

bool DirectoryLock::try_lock() {
  while (::flock(file_.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EINTR) continue;
    if (errno == EWOULDBLOCK) return false;
    if (errno != ENOSYS && errno != ENOLCK && errno != EOPNOTSUPP) throw_io("lock", file_.path());
    log_warning(cat("cannot lock ", quote(file_.path()), ", because its file system has no locks. ",
                    "Make sure that no other job writes there."));
    exclusive_ = false;
    break;
  }
  return true;
}

}  // namespace relight::detail
