#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "base/clock.hpp"
#include "base/worker.hpp"

namespace relight::detail {

/// One of the public collective calls. Each begins with the same reduction, in which the ranks say
/// which call they are in. So ranks that are in different ones get an error, and do not hang.
struct Call {
  enum class Kind : std::uint8_t {
    other,
    new_streams,
    for_each,
    total,
    new_loader,
    next_batch,
    save,
    save_async,
    load,
    ready,
    new_run,
    end_step,
    stop_requested,
    resume,
    run_save,
    finish,
  };

  Kind kind = Kind::other;
  /// Of a Run.
  std::optional<std::int64_t> step{};

  /// Such as "end_step at step 6".
  [[nodiscard]] std::string text() const;
};

/// What a rank puts into that reduction, which takes the maximum of each number. All are below
/// 2^63.
using CallWords = std::array<std::uint64_t, 3>;

CallWords words_of(const Call& call, int rank, bool flag);
/// From the reduced words: whether any rank had the flag. Throws UsageError if the calls differed.
bool check_calls(const CallWords& reduced);

/// Logs what a rank waits for, from a thread of its own, when the others are long in coming.
class WaitReporter {
 public:
  explicit WaitReporter(int rank) : rank_(rank) {}

  /// Marks this rank as waiting in `call` for as long as it lives.
  class Wait {
   public:
    Wait(WaitReporter& reporter, const Call& call) : reporter_(reporter) { reporter.note(call); }
    ~Wait() { reporter_.note(std::nullopt); }
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;

   private:
    WaitReporter& reporter_;
  };

 private:
  void note(std::optional<Call> call);
  void report_if_long();

  int rank_;
  /// Of thousands of ranks that wait, a few speak. The first two do, since one may be the cause.
  double patience_seconds_ = 20.0 * std::max(rank_, 1);
  std::mutex mutex_;
  std::optional<Call> call_;
  Stopwatch waited_;
  Ticker ticker_{std::chrono::seconds(1), [this] { report_if_long(); }};
};

}  // namespace relight::detail
