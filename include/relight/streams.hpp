#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "relight/random.hpp"

namespace relight {

namespace detail {
struct StreamsAccess;
}

struct StreamOptions {
  /// The number of streams need not be a multiple of the world size, nor as large.
  int count = 1;
  std::uint64_t seed = 0;
};

/// Describes one stream's part of a step.
struct Stream {
  int number = 0;
  /// These are its slice of the global batch, which is never empty.
  std::vector<std::size_t> indices{};
};

/// Cuts each step into a fixed number of logical streams, so that its bits do not depend on the
/// number of ranks. Track it. docs/streams.md has the guarantee and its limits.
class Streams final : public Stateful {
 public:
  /// The call is collective, with the same options on every rank. The last copy to be destroyed
  /// frees the communicator.
  Streams(const Communicator& comm, const StreamOptions& options);

  /// The seed is the checkpoint's after a load.
  [[nodiscard]] const StreamOptions& options() const { return options_; }

  /// Calls `work` for each of this rank's streams that has samples of `batch`, in order. Meanwhile
  /// each generator that `state` tracks depends only on the seed, the step and the stream. The call
  /// is collective, but `work` must not communicate. What it throws is thrown on every rank.
  void for_each(const State& state, std::int64_t step, std::span<const std::size_t> batch,
                const std::function<void(const Stream&)>& work);

  /// Sets the generators to one stream's, on any rank, for as long as the result lives. The call is
  /// local.
  [[nodiscard]] RandomScope enter(const State& state, std::int64_t step, int stream) const;

  void declare(const Entry& entry) override;

 private:
  friend struct detail::StreamsAccess;

  [[nodiscard]] bool has_drawn_outside() const;
  [[nodiscard]] std::uint64_t seed_of(std::int64_t step, int stream) const;

  StreamOptions options_;
  std::shared_ptr<detail::Group> group_;
  /// This rank's own generators at the last step, by name. They should never move.
  std::map<std::string, RandomScope::Saved> resting_;
  bool drew_outside_ = false;
  /// What a front end keeps from step to step.
  std::shared_ptr<void> scratch_;
};

/// Adds up one array of floats or doubles from each stream, in an order that does not depend on the
/// number of ranks. It holds a number of arrays that is logarithmic in the streams of this rank.
/// Only `total` is collective.
template <class T>
class StreamSum {
  static_assert(std::same_as<T, float> || std::same_as<T, double>);

 public:
  /// Each array has `size` numbers.
  StreamSum(const Streams& streams, std::size_t size);
  StreamSum(StreamSum&&) noexcept = default;
  StreamSum& operator=(StreamSum&&) noexcept = default;

  /// Adds the array of one of this rank's streams, which must come in ascending order. A stream
  /// that is left out counts as zeros.
  void add(int stream, std::span<const T> numbers) { add_parts(stream, {&numbers, 1}); }
  /// Does the same for an array that lies in parts.
  void add_parts(int stream, std::span<const std::span<const T>> parts);

  /// Returns the sum on every rank. It is valid until the next call, which starts a new sum.
  std::span<const T> total();

  /// Forgets what was added, as after a failed step.
  void clear();

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace relight
