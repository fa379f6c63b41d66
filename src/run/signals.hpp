#pragma once

#include <cstdint>
#include <vector>

namespace relight::detail {

/// Catches signals while it lives. Its handler only counts, and calls the one that was there
/// before. A forked child inherits the handler. It sits out a signal that its parent gets too, so
/// that the job can finish its step and save, and obeys one that is meant for it alone.
class SignalWatch {
 public:
  /// Throws UsageError for a signal that cannot be caught.
  explicit SignalWatch(std::vector<int> signals);
  ~SignalWatch();
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;

  /// Whether one has come since the last `acknowledge`, of this watch or of one before it.
  [[nodiscard]] bool pending() const;
  void acknowledge();
  /// Gets in front of handlers that others have installed since, and calls those from now on.
  void renew() const;

 private:
  std::vector<int> signals_;
  std::vector<std::uint32_t> acknowledged_;
};

/// As `renew`, for all watches, in a forked child that has set handlers of its own.
void renew_signals_in_child();

}  // namespace relight::detail
