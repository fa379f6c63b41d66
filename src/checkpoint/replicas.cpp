#include "checkpoint/replicas.hpp"

#include "base/crc.hpp"
#include "comm/agreement.hpp"
#include "comm/shuffle.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

Question copy_of(const std::string& name, const Holding& holding, std::uint32_t crc) {
  return {Packer().put(name).put(holding.box).take(), Packer().put(crc).take()};
}

void add_tensor_copies(const Snapshot& snapshot, const SavePlan& plan,
                       const std::vector<bool>& compared, std::vector<Question>& copies) {
  for (std::size_t i = 0; i < snapshot.tensors.size(); ++i) {
    const DeclaredTensor& tensor = snapshot.tensors[i];
    const SavePlan::Own& own = plan.own_tensors[i];
    if (!own.tensor || plan.originals[*own.tensor] != *own.tensor || !compared[*own.tensor])
      continue;
    for (std::size_t k = 0; k < tensor.shards.size(); ++k) {
      if (own.holdings[k].holders == 1) continue;
      copies.push_back(copy_of(tensor.name, own.holdings[k], crc_of(tensor.shards[k].tensor)));
    }
  }
}

}  // namespace

std::vector<bool> choose_tensors_to_compare(SavePlan& plan, bool in_background) {
  constexpr std::uint64_t turns = 8;
  // Such as BatchNorm's statistics, which are the likeliest to differ.
  constexpr std::uint64_t small_bytes = 1 << 20;
  std::vector<bool> compared(plan.tensors.size(), true);
  if (in_background || plan.blocking_saves++ == 0) return compared;
  for (std::size_t i = 0; i < compared.size(); ++i) {
    const IndexRow& tensor = plan.tensors[i];
    compared[i] = !plan.on_device[i] || is_reserved(tensor.name) ||
                  i % turns == plan.blocking_saves % turns ||
                  byte_count(tensor.dtype, tensor.shape) < small_bytes ||
                  plan.known_to_differ.contains(tensor.name);
  }
  return compared;
}

NameSet differing_entries(Group& group, const Snapshot& snapshot, const SavePlan& plan,
                          const std::vector<bool>& compared) {
  std::vector<Question> copies;
  on_all(group, [&] {
    add_tensor_copies(snapshot, plan, compared, copies);
    for (std::size_t i = 0; i < snapshot.values.size(); ++i) {
      if (plan.own_values[i].holders == 1) continue;
      const DeclaredValue& value = snapshot.values[i];
      copies.push_back(copy_of(value.name, plan.own_values[i], crc32(to_json(value.value))));
    }
  });

  NameSet differing;
  for (const std::string& topic : disputed_topics(group, copies)) {
    differing.emplace(Unpacker(topic).get_text());
  }
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    if (differing.contains(plan.tensors[plan.originals[i]].name))
      differing.insert(plan.tensors[i].name);
  }
  return differing;
}

}  // namespace relight::detail
