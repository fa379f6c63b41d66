#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace relight::detail {

/// XXH3's 128 bits, for bytes that are to be known again without being kept.
class StrongHash {
 public:
  StrongHash();
  ~StrongHash();
  StrongHash(const StrongHash&) = delete;
  StrongHash& operator=(const StrongHash&) = delete;

  void add(std::string_view bytes);
  /// The sixteen of its canonical form.
  [[nodiscard]] std::string bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace relight::detail
