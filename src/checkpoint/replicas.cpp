#include "checkpoint/replicas.hpp"

#include "comm/agreement.hpp"
#include "comm/shuffle.hpp"
#include "state/digest.hpp"
#include "state/json.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// The checksums of this rank's copies.
class Copies {
 public:
  void add(const std::string& name, const Holding& holding, std::uint64_t checksum) {
    questions_.add(topic_.clear().put(name).put(holding.box).bytes(),
                   Packer().put(checksum).bytes());
  }

  NameSet disputed_entries(Group& group, const Snapshot& snapshot, const SavePlan& plan) {
    NameSet differing;
    for (const std::string& topic : disputed_topics(group, std::move(questions_)))
      differing.emplace(Unpacker(topic).get_text());
    if (differing.empty()) return differing;
    std::vector<std::string> aliases;
    for (std::size_t i = 0; i < snapshot.tensors.size(); ++i) {
      const std::optional<std::uint32_t> original = plan.own_tensors[i].original;
      if (original && differing.contains(snapshot.tensors[*original].name))
        aliases.push_back(snapshot.tensors[i].name);
    }
    for (std::string& alias : union_of(group, aliases)) differing.insert(std::move(alias));
    return differing;
  }

 private:
  Questions questions_;
  Packer topic_;
};

/// Calls `visit(name, holding, memory)` for each box that other ranks hold too.
template <class Visit>
void for_each_replica(const Snapshot& snapshot, const SavePlan& plan, bool on_device, Visit visit) {
  for (std::size_t i = 0; i < snapshot.tensors.size(); ++i) {
    const DeclaredTensor& tensor = snapshot.tensors[i];
    const SavePlan::Own& own = plan.own_tensors[i];
    if (tensor.per_rank || own.original || own.on_device != on_device) continue;
    for (std::size_t k = 0; k < tensor.shards.size(); ++k) {
      const Holding& holding = plan.holding_of(i, k);
      if (holding.holders > 1) visit(tensor.name, holding, tensor.shards[k].tensor);
    }
  }
}

}  // namespace

NameSet differing_on_devices(Group& group, const Snapshot& snapshot, const SavePlan& plan) {
  if (!plan.has_devices) return {};
  Copies copies;
  on_all(group, [&] {
    std::vector<const TensorView*> tensors;
    for_each_replica(snapshot, plan, /*on_device=*/true,
                     [&](auto&, auto&, const TensorView& memory) { tensors.push_back(&memory); });
    const std::vector<std::uint64_t> digests = digests_of(tensors);
    auto digest = digests.begin();
    for_each_replica(snapshot, plan, /*on_device=*/true, [&](auto& name, auto& holding, auto&) {
      copies.add(name, holding, *digest++);
    });
  });
  return copies.disputed_entries(group, snapshot, plan);
}

NameSet differing_on_hosts(Group& group, const Snapshot& snapshot, const SavePlan& plan,
                           bool compare_tensors) {
  Copies copies;
  on_all(group, [&] {
    if (compare_tensors) {
      for_each_replica(snapshot, plan, /*on_device=*/false,
                       [&](auto& name, auto& holding, const TensorView& memory) {
                         copies.add(name, holding, crc_of(memory));
                       });
    }
    for (std::size_t i = 0; i < snapshot.values.size(); ++i) {
      if (plan.own_values[i].holders > 1)
        copies.add(snapshot.values[i].name, plan.own_values[i], crc_of(snapshot.values[i].value));
    }
  });
  return copies.disputed_entries(group, snapshot, plan);
}

}  // namespace relight::detail
