#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "relight/sampler.hpp"

namespace relight::detail {

/// The endless sequence of a mixture's samples, as a function of their number. A checkpoint stores
/// only a position in it, so for given arguments it must never change.
///
/// The sources are the leaves of a binary tree. Each node deals the samples that reach it to its
/// two sides by rounding their exact shares, which is off by at most half a sample. A node is cut
/// where its weight is halved, so these errors shrink on the way down, and their sum stays under 3.
class Mixture {
 public:
  /// Throws UsageError for sources that could never give a sample.
  explicit Mixture(const std::vector<Source>& sources);
  /// Takes what `to_value` gave.
  explicit Mixture(const Value& stored);
  [[nodiscard]] Value to_value() const;

  /// The index of a sample among all sources. It must not lie before the last change of sources.
  [[nodiscard]] std::uint64_t at(std::int64_t number, Order order, std::uint64_t seed) const;
  /// The number of the first sample since the last change.
  [[nodiscard]] std::int64_t start() const { return start_; }
  [[nodiscard]] std::vector<Source> sources() const;

  /// Goes on with other sources from sample `number` on, and says what that does. Throws
  /// IncompatibleError if a source has gone or shrunk.
  std::vector<std::string> change(const std::vector<Source>& sources, std::int64_t number);

 private:
  struct Part {
    Source source;
    /// Where the source stood at `start_`.
    std::uint64_t epoch = 0;
    std::uint64_t samples = 0;
    /// The sizes that it has had earlier in that epoch. Each addition is shuffled by itself.
    std::vector<std::uint64_t> earlier_sizes{};
  };

  void add_up();
  [[nodiscard]] double share_of(std::size_t source) const;
  /// The first source of the right side of a node.
  [[nodiscard]] std::size_t cut(std::size_t first, std::size_t end) const;
  /// How many of the first `count` samples of a node go to its left side.
  [[nodiscard]] std::uint64_t left_of(std::size_t first, std::size_t middle, std::size_t end,
                                      std::uint64_t count) const;
  /// How many of the first `count` samples since `start_` are a source's.
  [[nodiscard]] std::uint64_t taken_from(std::size_t source, std::uint64_t count) const;

  std::int64_t start_ = 0;
  std::vector<Part> parts_;
  /// The sums of the weights, in whole numbers, and of the sizes before each source and after all.
  std::vector<std::uint64_t> weights_before_;
  std::vector<std::uint64_t> sizes_before_;
};

}  // namespace relight::detail
