#include "comm/agreement.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"

namespace relight::detail {

void Outcome::agree(Group& group) const {
  // The maximum is the first kind and, within it, the lowest rank. Zero is success.
  constexpr std::uint64_t top = std::uint64_t{1} << 62;
  std::uint64_t vote = 0;
  if (failure_) {
    vote = top - (static_cast<std::uint64_t>(failure_->kind) << 32) -
           static_cast<std::uint64_t>(group.rank());
  }
  group.all_reduce({&vote, 1}, Group::Reduction::max);
  if (vote == 0) return;

  const auto rank = static_cast<int>((top - vote) & 0xffffffff);
  std::string message = failure_ ? failure_->message : "";
  group.broadcast(message, rank);
  if (group.size() > 1) message = cat("rank ", rank, ": ", message);
  Failure{static_cast<Failure::Kind>((top - vote) >> 32), message, rank}.raise();
}

void on_all(Group& group, const std::function<void()>& work) {
  Outcome outcome;
  outcome.attempt(work);
  outcome.agree(group);
}

void on_root(Group& group, const std::function<void()>& work) {
  on_all(group, [&] {
    if (group.is_root()) work();
  });
}

std::string from_root(Group& group, const std::function<std::string()>& work) {
  std::string result;
  on_root(group, [&] { result = work(); });
  group.broadcast(result, 0);
  return result;
}

void require_same(Group& group, std::string_view encoded, std::string_view what) {
  if (!group.all_equal(mix(0, encoded))) {
    throw UsageError(cat("every rank must pass the same ", what));
  }
}

}  // namespace relight::detail
