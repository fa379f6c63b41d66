#pragma once

#include <cstdint>
#include <optional>

#include "relight/entry.hpp"

namespace relight {

/// Says where training stands. A Run keeps one up to date. Without a Run, track your own.
struct TrainState {
  std::int64_t epoch = 0;
  /// This iteration of the epoch runs next.
  std::int64_t next_iteration = 0;
  /// This counts the optimizer's steps.
  std::int64_t global_step = 0;
  /// This counts on all ranks together. It is not derived from the step, so it stays right after a
  /// resize.
  std::int64_t samples_seen = 0;
  /// These two are as of the last iteration.
  std::int64_t world_size = 1;
  std::int64_t batch_size_per_rank = 0;
  /// So many iterations' gradients wait for the optimizer's next step.
  std::int64_t accumulation_step = 0;
  std::optional<double> best_metric{};
  Value::Map extras{};

  struct Iteration {
    /// The iteration had so many on all ranks together.
    std::int64_t samples = 0;
    /// This is zero if epochs never end.
    std::int64_t iterations_per_epoch = 0;
    std::int64_t iterations_per_step = 1;
  };

  /// Counts a finished iteration. After an epoch's last one, the next is 0 of the next epoch.
  void advance(const Iteration& iteration);

  [[nodiscard]] Value to_value() const;
  /// Absent fields keep their defaults, `iteration` and `iter` stand for `next_iteration`, and
  /// unknown fields become extras. Throws IncompatibleError for a newer schema or a wrong type.
  static TrainState from_value(const Value& record);

  bool operator==(const TrainState&) const = default;
};

template <>
struct detail::ValueCodec<TrainState> {
  static Value write(const TrainState& state) { return state.to_value(); }
  static TrainState read(const Value& value) { return TrainState::from_value(value); }
};

}  // namespace relight
