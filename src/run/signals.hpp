#pragma once

#include <cstdint>
#include <vector>

namespace relight::detail {

/// Catches signals while it lives. Its handler only counts, and calls the one that was there
/// before.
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

 private:
  std::vector<int> signals_;
  std::vector<std::uint32_t> acknowledged_;
};

}  // namespace relight::detail
