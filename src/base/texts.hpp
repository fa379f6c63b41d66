#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// For hundreds of thousands of names, where a string and a node for each would be most of the cost.
namespace relight::detail {

/// Strings that lie back to back. Adding one invalidates the views of the others.
class TextList {
 public:
  void reserve(std::size_t count, std::size_t bytes) {
    ends_.reserve(count);
    bytes_.reserve(bytes);
  }
  void add(std::string_view text) {
    // An `add` that ran out of memory may have left its bytes.
    bytes_.erase(ends_.empty() ? 0 : ends_.back()).append(text);
    ends_.push_back(bytes_.size());
  }

  [[nodiscard]] std::size_t size() const { return ends_.size(); }
  [[nodiscard]] std::size_t total_bytes() const { return bytes_.size(); }
  std::string_view operator[](std::size_t number) const {
    const std::size_t begin = number == 0 ? 0 : ends_[number - 1];
    return {bytes_.data() + begin, ends_[number] - begin};
  }

 private:
  std::string bytes_;
  std::vector<std::size_t> ends_;
};

/// Distinct strings, numbered in the order in which they came.
class TextSet {
 public:
  struct Inserted {
    std::size_t number;
    bool is_new;
  };

  void reserve(std::size_t count, std::size_t bytes = 0);
  Inserted insert(std::string_view text);
  [[nodiscard]] std::optional<std::size_t> find(std::string_view text) const;

  [[nodiscard]] std::size_t size() const { return texts_.size(); }
  [[nodiscard]] std::size_t total_bytes() const { return texts_.total_bytes(); }
  std::string_view operator[](std::size_t number) const { return texts_[number]; }

 private:
  /// The one that has the text, or else the empty one where it belongs.
  [[nodiscard]] std::size_t slot_for(std::string_view text, std::uint32_t hash) const;
  [[nodiscard]] std::uint32_t mask() const { return static_cast<std::uint32_t>(slots_.size() - 1); }
  void rehash(std::size_t count);

  TextList texts_;
  /// Zero, or a number plus one. Above the mask lie bits of the hash, which spare most comparisons.
  /// At most half of them are taken.
  std::vector<std::uint32_t> slots_;
};

}  // namespace relight::detail
