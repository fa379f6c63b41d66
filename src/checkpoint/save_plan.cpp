#include "checkpoint/save_plan.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/hash.hpp"
#include "comm/agreement.hpp"
#include "comm/shuffle.hpp"
#include "state/digest.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

enum class Kind : std::uint8_t { tensor, value, per_rank, generator };

/// What a rank says about an entry. In a finding, what all of them say.
struct Claim {
  Kind kind = Kind::tensor;
  DType dtype = DType::uint8;
  Shape shape{};
  /// The name of another entry with the same memory.
  std::string alias_of{};
  std::vector<Box> boxes{};
  // Only in findings.
  std::uint32_t holding_ranks = 0;
  Grain grain = Grain::coarse;
  /// On any rank.
  bool on_device = false;

  [[nodiscard]] std::string pack() const {
    Packer out;
    out.put(kind).put(dtype).put(shape).put(alias_of).put(holding_ranks).put(grain).put(on_device);
    for (const Box& box : boxes) pack_box(out, box);
    return out.take();
  }

  static Claim unpack(std::string_view bytes) {
    Unpacker in(bytes);
    Claim claim{in.get<Kind>(),
                in.get<DType>(),
                in.get_vector<std::int64_t>(),
                std::string(in.get_text()),
                {},
                in.get<std::uint32_t>(),
                in.get<Grain>(),
                in.get<bool>()};
    while (!in.done()) claim.boxes.push_back(unpack_box(in));
    return claim;
  }

  [[nodiscard]] std::string describe() const {
    if (kind == Kind::tensor) return detail::describe(dtype, shape);
    if (kind == Kind::value) return "a replicated value";
    return kind == Kind::generator ? "a generator" : "a per-rank entry";
  }
};

std::string shards_key(const DeclaredTensor& tensor) {
  Packer key;
  key.put(tensor.shape);
  for (const Shard& shard : tensor.shards) key.put(shard.offset).put(storage_key(shard.tensor));
  return key.take();
}

/// One for each tensor, then one for each value.
std::vector<Question> questions_about(const Snapshot& snapshot) {
  // Of the names for the same memory, the least is the original.
  std::unordered_map<std::string, const std::string*> least_names;
  std::vector<const std::string**> originals;
  for (const DeclaredTensor& tensor : snapshot.tensors) {
    const std::string** least = nullptr;
    if (!tensor.per_rank && !tensor.shards.empty()) {
      least = &least_names.try_emplace(shards_key(tensor), &tensor.name).first->second;
      if (tensor.name < **least) *least = &tensor.name;
    }
    originals.push_back(least);
  }

  std::vector<Question> questions;
  for (std::size_t i = 0; i < snapshot.tensors.size(); ++i) {
    const DeclaredTensor& tensor = snapshot.tensors[i];
    Claim claim{Kind::per_rank};
    if (!tensor.per_rank) {
      claim = {Kind::tensor, tensor.dtype, tensor.shape};
      if (originals[i] != nullptr && *originals[i] != &tensor.name) claim.alias_of = **originals[i];
      for (const Shard& shard : tensor.shards) {
        claim.boxes.push_back(box_of(shard));
        claim.on_device = claim.on_device || shard.tensor.device;
      }
    }
    questions.push_back({tensor.name, claim.pack()});
  }
  for (const DeclaredValue& value : snapshot.values) {
    // A replicated value is held like the one element of a scalar.
    const Claim claim = value.per_rank
                            ? Claim{value.is_generator ? Kind::generator : Kind::per_rank}
                            : Claim{.kind = Kind::value, .boxes = {Box()}};
    questions.push_back({value.name, claim.pack()});
  }
  return questions;
}

std::string check_entry(std::string_view name, std::span<Asked> asked) {
  Claim agreed = Claim::unpack(asked.front().body);
  agreed.boxes.clear();
  std::vector<Box> boxes;
  std::vector<std::size_t> box_counts;
  for (const Asked& question : asked) {
    Claim claim = Claim::unpack(question.body);
    if (claim.kind != agreed.kind || claim.dtype != agreed.dtype || claim.shape != agreed.shape) {
      throw UsageError(cat(name, " is ", agreed.describe(), " on rank ", asked.front().rank,
                           " but ", claim.describe(), " on rank ", question.rank));
    }
    agreed.on_device = agreed.on_device || claim.on_device;
    box_counts.push_back(claim.boxes.size());
    if (claim.boxes.empty()) continue;
    if (agreed.holding_ranks++ == 0) agreed.alias_of = claim.alias_of;
    if (agreed.alias_of != claim.alias_of) agreed.alias_of.clear();
    std::ranges::move(claim.boxes, std::back_inserter(boxes));
  }

  const Holders holders_of_boxes(boxes);
  if (agreed.kind == Kind::tensor) {
    if (const auto flaw = tiling_flaw(agreed.shape, holders_of_boxes.distinct)) {
      throw UsageError(cat(name, ": ", *flaw));
    }
    agreed.grain = holders_of_boxes.grain(agreed.dtype, agreed.shape);
  }
  auto holding = holders_of_boxes.holdings.begin();
  for (std::size_t i = 0; i < asked.size(); ++i) {
    Packer answer;
    for (std::size_t k = 0; k < box_counts[i]; ++k) (holding++)->pack(answer);
    asked[i].answer = answer.take();
  }
  return agreed.pack();
}

std::size_t index_of(const std::vector<IndexRow>& tensors, const std::string& name) {
  const auto found = std::ranges::lower_bound(tensors, name, {}, &IndexRow::name);
  return static_cast<std::size_t>(found - tensors.begin());
}

void adopt_findings(const Reduced& reduced, SavePlan& plan) {
  if (reduced.findings.size() > most_entries)
    throw UsageError(cat("a checkpoint holds at most ", most_entries, " entries"));
  std::vector<Claim> claims;
  for (const auto& [name, finding] : reduced.findings) {
    if (key_part(name) && reduced.findings.contains(tracked_part(name))) {
      throw UsageError(cat(tracked_part(name), " is an entry, so ", name, " cannot lie below it"));
    }
    Claim claim = Claim::unpack(finding);
    if (claim.kind == Kind::tensor) {
      plan.tensors.push_back({name, claim.dtype, claim.shape});
      plan.grains.push_back(claim.grain);
      plan.on_device.push_back(claim.on_device);
      claims.push_back(std::move(claim));
    } else if (claim.kind != Kind::value) {
      plan.entries.per_rank.push_back(name);
      if (claim.kind == Kind::generator) plan.entries.generators.push_back(name);
    }
  }
  for (std::size_t i = 0; i < claims.size(); ++i) {
    const std::size_t named =
        claims[i].alias_of.empty() ? i : index_of(plan.tensors, claims[i].alias_of);
    // A rank that holds only the original may have other bytes there.
    plan.originals.push_back(claims[named].holding_ranks == claims[i].holding_ranks ? named : i);
  }
}

void deal_turns(SavePlan& plan) {
  std::vector<std::pair<std::uint64_t, std::size_t>> by_size;
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    if (plan.on_device[i] && plan.originals[i] == i)
      by_size.emplace_back(byte_count(plan.tensors[i].dtype, plan.tensors[i].shape), i);
  }
  std::ranges::sort(by_size);
  plan.turns.resize(plan.tensors.size());
  for (std::uint32_t turn = 0; const auto& [bytes, tensor] : by_size) plan.turns[tensor] = turn++;
}

void adopt_answers(const Reduced& reduced, const Snapshot& snapshot, SavePlan& plan) {
  auto answer = reduced.answers.begin();
  for (const DeclaredTensor& tensor : snapshot.tensors) {
    SavePlan::Own& own = plan.own_tensors.emplace_back();
    if (!tensor.per_rank) own.tensor = index_of(plan.tensors, tensor.name);
    for (Unpacker in(*answer++); !in.done();) own.holdings.push_back(Holding::unpack(in));
  }
  for (const DeclaredValue& value : snapshot.values) {
    Unpacker in(*answer++);
    plan.own_values.push_back(value.per_rank ? Holding() : Holding::unpack(in));
  }
}

}  // namespace

bool update_plan(Group& group, const Snapshot& snapshot, std::shared_ptr<SavePlan>& plan) {
  const std::vector<Question> questions = questions_about(snapshot);
  Packer description;
  description.put(group.rank()).put(group.size()).put(snapshot.tensors.size());
  for (const Question& question : questions) description.put(question.topic).put(question.body);

  // The id shows that all ranks' plans are from the same save, whatever communicator they used.
  const bool unchanged = plan && plan->own_description == description.bytes();
  if (group.all_equal(unchanged ? plan->id : 0) && unchanged) return false;

  plan.reset();
  SavePlan fresh;
  const Reduced reduced = shuffle_reduce(group, questions, check_entry);
  adopt_findings(reduced, fresh);
  deal_turns(fresh);
  adopt_answers(reduced, snapshot, fresh);
  fresh.own_description = description.take();
  fresh.id = group.is_root() ? unique_number() | 1 : 0;
  group.all_reduce({&fresh.id, 1}, Group::Reduction::max);
  plan = std::make_shared<SavePlan>(std::move(fresh));
  return true;
}

namespace {

/// A box that other ranks hold too.
struct Replica {
  std::string topic;
  const TensorView* memory;
};

std::string topic_of(const std::string& name, const Holding& holding) {
  return Packer().put(name).put(holding.box).take();
}

std::vector<Replica> list_replicas(const Snapshot& snapshot, const SavePlan& plan, bool on_device) {
  std::vector<Replica> replicas;
  for (std::size_t i = 0; i < snapshot.tensors.size(); ++i) {
    const DeclaredTensor& tensor = snapshot.tensors[i];
    const SavePlan::Own& own = plan.own_tensors[i];
    if (!own.tensor || plan.originals[*own.tensor] != *own.tensor ||
        plan.on_device[*own.tensor] != on_device)
      continue;
    for (std::size_t k = 0; k < tensor.shards.size(); ++k) {
      if (own.holdings[k].holders > 1)
        replicas.push_back({topic_of(tensor.name, own.holdings[k]), &tensor.shards[k].tensor});
    }
  }
  return replicas;
}

NameSet disputed_entries(Group& group, const SavePlan& plan, const std::vector<Question>& copies) {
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

}  // namespace

NameSet differing_on_devices(Group& group, const Snapshot& snapshot, const SavePlan& plan) {
  if (std::ranges::count(plan.on_device, true) == 0) return {};
  std::vector<Question> copies;
  on_all(group, [&] {
    const std::vector<Replica> replicas = list_replicas(snapshot, plan, /*on_device=*/true);
    std::vector<const TensorView*> tensors;
    std::ranges::transform(replicas, std::back_inserter(tensors), &Replica::memory);
    const std::vector<std::uint64_t> digests = digests_of(tensors);
    for (std::size_t i = 0; i < replicas.size(); ++i)
      copies.push_back({replicas[i].topic, Packer().put(digests[i]).take()});
  });
  return disputed_entries(group, plan, copies);
}

NameSet differing_on_hosts(Group& group, const Snapshot& snapshot, const SavePlan& plan,
                           bool compare_tensors) {
  std::vector<Question> copies;
  on_all(group, [&] {
    if (compare_tensors) {
      for (const auto& [topic, memory] : list_replicas(snapshot, plan, /*on_device=*/false))
        copies.push_back({topic, Packer().put(crc_of(*memory)).take()});
    }
    for (std::size_t i = 0; i < snapshot.values.size(); ++i) {
      if (plan.own_values[i].holders == 1) continue;
      const DeclaredValue& value = snapshot.values[i];
      copies.push_back(
          {topic_of(value.name, plan.own_values[i]), Packer().put(crc_of(value.value)).take()});
    }
  });
  return disputed_entries(group, plan, copies);
}

}  // namespace relight::detail
