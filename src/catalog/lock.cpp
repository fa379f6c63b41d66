#include "catalog/lock.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/clock.hpp"
#include "base/failure.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "catalog/control_files.hpp"
#include "state/json.hpp"

namespace relight::detail {
namespace {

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
    file_.truncate(self.size());
    // So that a job on another host can say who has the lock.
    file_.sync();
  } catch (const IoError& error) {
    log_warning(error.what());  // the lock holds, and only its holder can make room on a full disk
  }
}

bool DirectoryLock::try_lock() {
  const OpenFile::Lock lock = file_.try_lock();
  exclusive_ = lock != OpenFile::Lock::unsupported;
  if (!exclusive_) {
    log_warning(cat("cannot lock ", quote(file_.path()), ", because its file system has no locks. ",
                    "Make sure that no other job writes there."));
  }
  return lock != OpenFile::Lock::busy;
}

}  // namespace relight::detail
