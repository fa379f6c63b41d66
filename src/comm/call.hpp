#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace relight::detail {

/// One of the public collective calls. Each begins with the same reduction, in which the ranks say
/// which call they are in. So ranks that are in different ones get an error, and do not hang.
struct Call {
  enum class Kind : std::uint8_t {
    other,
    new_streams,
    for_each,
    total,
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
  explicit WaitReporter(int rank);
  ~WaitReporter();
  WaitReporter(const WaitReporter&) = delete;
  WaitReporter& operator=(const WaitReporter&) = delete;

  void begin(const Call& call);
  void end();

 private:
  struct Shared;
  std::unique_ptr<Shared> shared_;
};

}  // namespace relight::detail
