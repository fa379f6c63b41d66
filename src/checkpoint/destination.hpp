#pragma once

#include <filesystem>
#include <functional>

#include "checkpoint/write_plan.hpp"
#include "transfer/medium.hpp"

namespace relight::detail {

/// Where the bytes of one save go. Its calls are collective, and come in the order of their
/// declarations. Destroying it never communicates, and removes what was not committed.
class Destination {
 public:
  /// Runs work, and adds its time to the report under a name.
  using Phase = std::function<void(const char*, const std::function<void()>&)>;
  /// Rank 0 alone calls these, in this order. Each may throw.
  struct CommitHooks {
    /// Writes the index and the seal.
    std::function<void(const File&)> write_seal;
    std::function<void()> before;
    std::function<void()> after;
  };

  virtual ~Destination() = default;

  /// The group and the plan outlive the result, and this the medium.
  virtual Medium& open(Group& group, const WritePlan& plan) = 0;
  /// All regions have been moved, and the plan has their checksums.
  virtual void complete(const Phase& phase) = 0;
  virtual void commit(const CommitHooks& hooks) = 0;
};

/// A file at `path`, which is written under a temporary name. The call is local, and on rank 0 it
/// takes this save's turn at the path. `has_warned` is kept from save to save.
std::unique_ptr<Destination> file_destination(const std::filesystem::path& path,
                                              const SaveOptions& options, bool is_root,
                                              std::shared_ptr<bool> has_warned);

}  // namespace relight::detail
