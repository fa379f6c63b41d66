#pragma once

#include <chrono>
#include <filesystem>

#include "store/file.hpp"

namespace relight::detail {

/// Makes this process the one writer of a run's directory. It ends with the process, however that
/// dies, and forked children do not keep it alive.
class DirectoryLock {
 public:
  /// Throws IoError, naming the holder, after `timeout`. Only warns if there are no locks there.
  DirectoryLock(const std::filesystem::path& directory, std::chrono::milliseconds timeout);

  /// False if the file system has no locks, so that another writer may be at work.
  [[nodiscard]] bool exclusive() const { return exclusive_; }

 private:
  bool try_lock();

  File file_;
  bool exclusive_ = true;
};

}  // namespace relight::detail
