#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>

namespace relight::detail {

/// A save's place among this process's saves to one path, which may belong to different states and
/// finish in any order. No save waits for another, so none can be held up by one that is abandoned.
class CommitTurn {
 public:
  explicit CommitTurn(const std::filesystem::path& path);

  /// Runs `commit`, unless a save that was asked for later has the path already. The outcome is
  /// then as if this one had come first and been replaced.
  void commit_unless_overtaken(const std::function<void()>& commit) const;

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::uint64_t number_;
};

}  // namespace relight::detail
