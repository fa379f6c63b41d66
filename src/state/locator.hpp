#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/wire.hpp"
#include "relight/tensor.hpp"

namespace relight::detail {

/// Finds out, from memory alone, which declared tensor a view is or is a slice of.
class Locator {
 public:
  struct Found {
    std::string label;
    /// Of the view, within the global tensor.
    Placement placement;
  };

  /// Its label is the name, and after a dot the key. Few walks ever call `find`, so this only
  /// takes a note. The view must be well formed.
  void add(std::string_view name, const std::optional<std::string>& key, const TensorView& tensor,
           const Placement& placement);
  /// The view must have explicit strides.
  /// Among aliases, those with the view's owner win, and then the least label, so that the order
  /// of declaration does not matter.
  std::optional<Found> find(const TensorView& view);

 private:
  struct Known {
    std::string label{};
    TensorView tensor{};
    Placement placement{};
  };

  /// The nearest start at or below an address comes first.
  struct Downwards {
    bool operator()(const Known& a, const Known& b) const;
  };

  void read_notes();

  Packer notes_;
  /// One for each note. They keep the addresses from being used again.
  std::vector<std::shared_ptr<void>> owners_;
  std::multiset<Known, Downwards> known_;
};

}  // namespace relight::detail
