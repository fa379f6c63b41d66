#include "comm/call.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "relight/error.hpp"

namespace relight::detail {
namespace {

constexpr std::array call_names = {"a collective call",
                                   "the constructor of Streams",
                                   "Streams' for_each or backward",
                                   "a sum over streams",
                                   "the constructor of a loader with lanes",
                                   "next of a loader with lanes",
                                   "relight's save",
                                   "save_async",
                                   "relight's load",
                                   "ready",
                                   "the constructor of a Run",
                                   "end_step",
                                   "stop_requested",
                                   "resume",
                                   "save",
                                   "finish"};

// A word holds the kind, the step and the rank, in this order. The rank is inverted, so that the
// maximum names the lowest.
constexpr unsigned rank_bits = 24;
constexpr unsigned step_bits = 34;
constexpr std::uint64_t rank_mask = (std::uint64_t{1} << rank_bits) - 1;
constexpr std::uint64_t step_mask = (std::uint64_t{1} << step_bits) - 1;
constexpr std::uint64_t call_mask = (~std::uint64_t{0} >> 1U) & ~rank_mask;

Call call_in(std::uint64_t word) {
  const std::uint64_t step = (word >> rank_bits) & step_mask;
  Call call{static_cast<Call::Kind>(word >> (rank_bits + step_bits))};
  if (step != 0) call.step = step - 1;
  return call;
}

}  // namespace

std::string Call::text() const {
  const auto number = static_cast<std::size_t>(kind);
  return cat(call_names.at(number < call_names.size() ? number : 0),
             step ? cat(" at step ", *step) : "");
}

CallWords words_of(const Call& call, int rank, bool flag) {
  const std::uint64_t step = static_cast<std::uint64_t>(call.step.value_or(-1) + 1) & step_mask;
  const std::uint64_t which = ((static_cast<std::uint64_t>(call.kind) << step_bits) | step)
                              << rank_bits;
  const std::uint64_t who = ~static_cast<std::uint64_t>(rank) & rank_mask;
  return {which | who, (which ^ call_mask) | who, flag ? 1U : 0U};
}

bool check_calls(const CallWords& reduced) {
  const std::uint64_t greatest = reduced[0];
  const std::uint64_t least = reduced[1] ^ call_mask;
  if (((greatest ^ least) & call_mask) == 0) return reduced[2] != 0;
  throw UsageError(cat("the ranks disagree: rank ", ~greatest & rank_mask, " called ",
                       call_in(greatest).text(), ", rank ", ~least & rank_mask, ' ',
                       call_in(least).text(),
                       ". All ranks must make the same calls in the same order."));
}

void WaitReporter::note(std::optional<Call> call) {
  const std::scoped_lock lock(mutex_);
  call_ = call;
  if (call) waited_ = {};
}

void WaitReporter::report_if_long() {
  std::unique_lock lock(mutex_);
  const double seconds = waited_.seconds();
  if (!call_ || seconds < patience_seconds_) return;
  // A job whose ranks are always far apart must not hear of it in each step.
  patience_seconds_ *= 3;
  const std::string call = call_->text();
  lock.unlock();
  log_warning(cat("rank ", rank_, " has waited for ", static_cast<int>(seconds), " s in ", call,
                  " for other ranks, which have not made this call"));
}

}  // namespace relight::detail
