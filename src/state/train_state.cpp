#include "relight/train_state.hpp"

#include <array>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace relight {
namespace {

constexpr std::int64_t schema_version = 1;

struct Counter {
  const char* name;
  std::int64_t TrainState::* member;
};

constexpr std::array counters = {
    Counter{"epoch", &TrainState::epoch},
    Counter{"next_iteration", &TrainState::next_iteration},
    Counter{"global_step", &TrainState::global_step},
    Counter{"samples_seen", &TrainState::samples_seen},
    Counter{"world_size", &TrainState::world_size},
    Counter{"batch_size_per_rank", &TrainState::batch_size_per_rank},
    Counter{"accumulation_step", &TrainState::accumulation_step},
};

/// Moves a field out of `fields` into `target`, if it is there.
template <class T>
void take(Value::Map& fields, const char* name, T& target) {
  const auto field = fields.extract(name);
  if (field.empty()) return;
  try {
    target = field.mapped().as<T>();
  } catch (const Error&) {
    detail::rethrow_with(name);
  }
}

}  // namespace

void TrainState::advance(const Iteration& iteration) {
  if (iteration.samples < 0 || iteration.iterations_per_epoch < 0 ||
      iteration.iterations_per_step < 1) {
    throw UsageError("an iteration's counts cannot be negative, and a step takes at least one");
  }
  samples_seen += iteration.samples;
  if (++accumulation_step >= iteration.iterations_per_step) {
    accumulation_step = 0;
    ++global_step;
  }
  if (++next_iteration >= iteration.iterations_per_epoch && iteration.iterations_per_epoch > 0) {
    next_iteration = 0;
    ++epoch;
  }
}

Value TrainState::to_value() const {
  Value::Map record = {{"schema_version", schema_version},
                       {"best_metric", Value::of(best_metric)},
                       {"extras", extras}};
  for (const Counter& counter : counters) record[counter.name] = this->*counter.member;
  return record;
}

TrainState TrainState::from_value(const Value& record) {
  Value::Map fields = record.map();
  std::int64_t version = schema_version;
  take(fields, "schema_version", version);
  if (version > schema_version) {
    throw IncompatibleError(detail::cat("the train state has schema version ", version,
                                        ", and this Relight knows up to ", schema_version));
  }
  TrainState state;
  take(fields, "iter", state.next_iteration);
  take(fields, "iteration", state.next_iteration);
  for (const Counter& counter : counters) take(fields, counter.name, state.*counter.member);
  take(fields, "best_metric", state.best_metric);
  take(fields, "extras", state.extras);
  state.extras.merge(fields);
  return state;
}

}  // namespace relight
