#pragma once

#include <chrono>
#include <filesystem>
#include <optional>

#include "catalog/claim.hpp"
#include "store/file.hpp"

namespace relight::detail {

/// Makes this process the one writer of a run's directory, by the file system's lock and a Claim.
/// It ends with the process, however that dies, and forked children do not keep it alive. One
/// thread at a time may use it.
class DirectoryLock {
 public:
  /// Throws IoError, naming the holder, after `timeout`. It takes longer only to find out whether a
  /// job that has left a claim and holds no lock is dead.
  DirectoryLock(std::filesystem::path directory, std::chrono::milliseconds timeout);

  [[nodiscard]] const std::filesystem::path& directory() const { return directory_; }

  /// Comes right before each change to the directory. Throws IoError if another job has taken over,
  /// or if the file system cannot tell.
  ///
  /// A job that takes over deletes all temporary files. So one that was made before this call can
  /// get its final name only as long as no other job has started.
  void confirm();

  /// Replaces one of the directory's small files, in that order.
  void replace_file(const char* name, std::string_view bytes);

  /// False if the file system has no locks, so that a job of a release that made no claims may be
  /// at work.
  [[nodiscard]] bool exclusive() const { return exclusive_; }

 private:
  bool try_acquire(OtherClaims& others);
  /// False if another job has a claim.
  bool try_claim();
  bool lock_emptied_directory();
  void write_holder();

  std::filesystem::path directory_;
  File file_;
  OpenFile::Lock lock_ = OpenFile::Lock::busy;
  /// Empty if the disk has no room for another file.
  std::optional<Claim> claim_;
  bool exclusive_ = true;
  bool is_lost_ = false;
};

}  // namespace relight::detail
