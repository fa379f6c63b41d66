#include "comm/call.hpp"

#include <unistd.h>

#include "base/clock.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/worker.hpp"
#include "relight/error.hpp"

namespace relight::detail {
namespace {

constexpr std::array call_names = {"a collective call",
                                   "the constructor of Streams",
                                   "Streams' for_each or backward",
                                   "a sum over streams",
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

struct WaitReporter::Shared {
  void watch(int rank) {
    // Of thousands of ranks that wait, a few speak. The first two do, since one may be the cause.
    double patience_seconds = 20.0 * std::max(rank, 1);
    std::unique_lock lock(mutex);
    while (!finished.wait_for(lock, std::chrono::seconds(1), [this] { return is_done; })) {
      const double seconds = waited.seconds();
      if (!call || seconds < patience_seconds) continue;
      // Nor does a job whose ranks are always far apart hear of it in each step.
      patience_seconds *= 3;
      const std::string line =
          cat("rank ", rank, " has waited for ", static_cast<int>(seconds), " s in ", call->text(),
              " for other ranks, which have not made this call");
      lock.unlock();
      log_warning(line);
      lock.lock();
    }
  }

  std::mutex mutex;
  std::condition_variable finished;
  bool is_done = false;
  std::optional<Call> call;
  Stopwatch waited;
  pid_t process = ::getpid();
  std::thread thread;
};

WaitReporter::WaitReporter(int rank) : shared_(std::make_unique<Shared>()) {
  shared_->thread = start_thread([shared = shared_.get(), rank] { shared->watch(rank); });
}

WaitReporter::~WaitReporter() {
  if (shared_->process != ::getpid()) {
    // A forked child has no such thread, and would wait for it for ever.
    [[maybe_unused]] const Shared* left = shared_.release();
    return;
  }
  {
    const std::scoped_lock lock(shared_->mutex);
    shared_->is_done = true;
  }
  shared_->finished.notify_one();
  shared_->thread.join();
}

void WaitReporter::begin(const Call& call) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->call = call;
  shared_->waited = {};
}

void WaitReporter::end() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->call.reset();
}

}  // namespace relight::detail
