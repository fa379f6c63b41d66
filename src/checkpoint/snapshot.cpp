#include "checkpoint/snapshot.hpp"

#include "rng/process_generators.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "state/walk.hpp"

namespace relight::detail {
namespace {

struct SnapshotSink final : Sink {
  void tensor(DeclaredTensor&& tensor) override { snapshot.tensors.push_back(std::move(tensor)); }

  std::optional<Value> value(const std::string& name, bool per_rank, Value&& current) override {
    snapshot.values.push_back({name, per_rank, false, std::move(current)});
    return std::nullopt;
  }

  void generator(const std::string& name, bool per_rank,
                 const std::shared_ptr<Generator>& generator) override {
    snapshot.values.push_back({name, per_rank, true, generator->state()});
    check_nesting(snapshot.values.back().value);
  }

  Snapshot snapshot;
};

}  // namespace

Snapshot Snapshot::take(const State& state, bool compare_replicas) {
  SnapshotSink sink;
  sink.launch = StateAccess::launch(state);
  sink.wants_tensors = true;
  sink.compares_replicas = compare_replicas;
  Walk::run(all_tracked(state), sink);
  sink.follow_users_streams();
  if (sink.launch != nullptr && !sink.launch->settings.empty())
    sink.value(record::settings, /*per_rank=*/true, sink.launch->settings);
  if (!sink.gaps.empty()) sink.value(record::gaps, /*per_rank=*/true, Value::of(sink.gaps));
  sink.snapshot.gaps = std::move(sink.gaps);
  sink.snapshot.kept_alive = std::move(sink.kept_alive);
  return std::move(sink.snapshot);
}

}  // namespace relight::detail
