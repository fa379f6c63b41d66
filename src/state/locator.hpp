#pragma once

#include <optional>
#include <string>
#include <vector>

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

  /// Views must have explicit strides.
  void add(std::string label, TensorView tensor, Placement placement);
  /// Among aliases, those with the view's owner win, and then the least label, so that the order
  /// of declaration does not matter.
  std::optional<Found> find(const TensorView& view);

 private:
  struct Known {
    std::string label;
    TensorView tensor;
    Placement placement;
  };

  std::vector<Known> known_;
  bool sorted_ = true;
};

}  // namespace relight::detail
