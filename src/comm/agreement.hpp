#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/failure.hpp"
#include "comm/group.hpp"

namespace relight::detail {

/// Holds this rank's first failure until all ranks can throw it together.
class Outcome {
 public:
  /// Runs `work` unless something has failed already. `work` must not communicate.
  template <class Work>
  void attempt(Work&& work) {
    if (failure_) return;
    try {
      work();
    } catch (...) {
      failure_ = Failure::current();
    }
  }

  [[nodiscard]] bool failed() const { return failure_.has_value(); }

  /// Collective. If any rank has failed, throws the same exception on all.
  void agree(Group& ranks) const;

 private:
  std::optional<Failure> failure_;
};

/// Runs `work` on every rank, then agrees on the outcome.
void on_all(Group& group, const std::function<void()>& work);
/// Runs `work` on rank 0, then agrees on the outcome.
void on_root(Group& group, const std::function<void()>& work);
/// Like `on_root`, and every rank gets the result.
std::string from_root(Group& group, const std::function<std::string()>& work);

/// Runs `work`, which communicates through the group that it is given and throws each Error on all
/// ranks. Any other exception, as when one rank runs out of memory between two collectives, reaches
/// all ranks too. For that, the ranks agree before each collective that none has failed.
void agreeing(Group& group, const std::function<void(Group&)>& work);

/// Throws UsageError unless `encoded` is the same on every rank.
void require_same(Group& group, std::string_view encoded, std::string_view what);

}  // namespace relight::detail
