#include "checkpoint/snapshot.hpp"

#include "state/json.hpp"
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

Snapshot Snapshot::take(std::span<const Tracked> tracked) {
  SnapshotSink sink;
  Walk::run(tracked, sink);
  sink.follow_users_streams();
  sink.snapshot.kept_alive = std::move(sink.kept_alive);
  return std::move(sink.snapshot);
}

}  // namespace relight::detail
