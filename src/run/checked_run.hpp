#pragma once

#include <filesystem>
#include <memory>

#include "comm/group.hpp"
#include "relight/run.hpp"

namespace relight::detail {

/// The steps that were made in a directory of a check, in each of which the Run has saved.
std::int64_t count_checked_steps(const std::filesystem::path& directory);

/// A Run's side of `relight check`: it saves every step to a scratch directory, and ends the
/// process after so many. The program does not get to go on, since what follows its loop may
/// overwrite a real model with one of a few steps.
class CheckedRun {
 public:
  /// Null outside a check. Else changes `directory` and `options` to the check's.
  static std::unique_ptr<CheckedRun> if_asked(std::filesystem::path& directory,
                                              RunOptions& options);

  explicit CheckedRun(std::int64_t steps);
  ~CheckedRun();
  CheckedRun(const CheckedRun&) = delete;
  CheckedRun& operator=(const CheckedRun&) = delete;

  /// Takes off the steps of earlier starts. `directory` matters only on rank 0. Collective.
  void open(Group& group, const std::filesystem::path& directory);
  /// Whether this step is the last.
  bool count_step();
  /// After the step's save. Returns unless all Runs of the process have made theirs. Collective.
  void exit_if_done(Group& group) const;

 private:
  std::int64_t steps_left_;
};

}  // namespace relight::detail
