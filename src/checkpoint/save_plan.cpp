#include "checkpoint/save_plan.hpp"

#include <algorithm>
#include <array>

#include "base/hash.hpp"
#include "base/strong_hash.hpp"
#include "checkpoint/claims.hpp"
#include "comm/agreement.hpp"
#include "state/names.hpp"

namespace relight::detail {
namespace {

/// What rank 0 keeps of a tensor's finding until the holders have been told.
struct RowFinding {
  std::string_view alias_of;
  std::uint32_t holding_ranks;
  Grain grain;
  bool on_device;
  std::uint32_t turn = 0;
};

/// Fills the plan's index and lists of entries.
std::vector<RowFinding> list_entries(std::string_view findings, SavePlan& plan) {
  std::vector<std::pair<std::string_view, std::string_view>> by_name;
  std::set<std::string_view> keyless;
  for (Unpacker in(findings); !in.done();) {
    const std::string_view name = in.get_text();
    by_name.emplace_back(name, in.get_text());
    if (!key_part(name)) keyless.insert(name);
  }
  if (by_name.size() > most_entries)
    throw UsageError(cat("a checkpoint holds at most ", most_entries, " entries"));
  std::ranges::sort(by_name, {}, [](const auto& entry) { return entry.first; });

  std::vector<RowFinding> rows;
  for (const auto& [name, packed] : by_name) {
    if (key_part(name) && keyless.contains(tracked_part(name)))
      throw UsageError(cat(tracked_part(name), " is an entry, so ", name, " cannot lie below it"));
    Unpacker in(packed);
    const Finding finding = Finding::unpack(in);
    if (finding.kind == EntryKind::tensor) {
      plan.tensors.add({name, finding.dtype, finding.shape});
      rows.push_back({finding.alias_of, finding.holding_ranks, finding.grain, finding.on_device});
    } else if (finding.kind != EntryKind::value) {
      plan.entries.per_rank.emplace_back(name);
      if (finding.kind == EntryKind::generator) plan.entries.generators.emplace_back(name);
    }
  }
  return rows;
}

/// On rank 0. Returns by name what the holders of each tensor need to know.
Questions adopt_findings(const std::string& findings, SavePlan& plan) {
  std::vector<RowFinding> rows = list_entries(findings, plan);
  std::vector<std::pair<std::uint64_t, std::size_t>> on_devices;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::size_t named =
        rows[i].alias_of.empty() ? i : plan.tensors.find(rows[i].alias_of).value_or(i);
    // A rank that holds only the original may have other bytes there.
    const std::size_t original = rows[named].holding_ranks == rows[i].holding_ranks ? named : i;
    plan.originals.push_back(static_cast<std::uint32_t>(original));
    if (rows[i].on_device && original == i)
      on_devices.emplace_back(byte_count(plan.tensors[i].dtype, plan.tensors[i].shape), i);
  }
  std::ranges::sort(on_devices);
  for (std::uint32_t turn = 0; const auto& [bytes, row] : on_devices) rows[row].turn = turn++;
  plan.has_devices = !on_devices.empty();

  Questions table;
  Packer facts;
  for (std::uint32_t i = 0; i < rows.size(); ++i) {
    facts.clear().put(i).put(plan.originals[i] != i).put(rows[plan.originals[i]].turn);
    table.add(plan.tensors[i].name, facts.put(rows[i].grain).put(rows[i].on_device).bytes());
  }
  return table;
}

/// Has the ranks' claims checked. Fills the holdings, and returns this rank's findings.
std::string settle_claims(Group& group, const Snapshot& snapshot,
                          std::span<const std::uint32_t> originals, SavePlan& plan) {
  Questions claims;
  for_each_claim(snapshot, originals, std::bind_front(&Questions::add, &claims));
  Packer findings;
  Packer finding;
  const TextList answers =
      ask(group, std::move(claims), [&](std::string_view name, std::span<Asked> asked) {
        check_claims(name, asked).pack(finding.clear());
        findings.put(name).put(finding.bytes());
      });

  plan.own_tensors.resize(snapshot.tensors.size());
  std::size_t next = 0;
  for (SavePlan::Own& own : plan.own_tensors) {
    own.first_holding = static_cast<std::uint32_t>(plan.shard_holdings.size());
    for (Unpacker in(answers[next++]); !in.done();)
      plan.shard_holdings.push_back(Holding::unpack(in));
  }
  for (const DeclaredValue& value : snapshot.values) {
    Unpacker in(answers[next++]);
    plan.own_values.push_back(value.per_rank ? Holding() : Holding::unpack(in));
  }
  return findings.take();
}

void learn_rows(Group& group, Questions roots_table, const Snapshot& snapshot,
                std::span<const std::uint32_t> originals, SavePlan& plan) {
  TextList names;
  for (const DeclaredTensor& tensor : snapshot.tensors) {
    if (!tensor.per_rank) names.add(tensor.name);
  }
  const TextList facts = look_up(group, std::move(roots_table), names);
  for (std::size_t i = 0, next = 0; i < snapshot.tensors.size(); ++i) {
    if (snapshot.tensors[i].per_rank) continue;
    SavePlan::Own& own = plan.own_tensors[i];
    Unpacker in(facts[next++]);
    own.row = in.get<std::uint32_t>();
    if (in.get<bool>()) own.original = originals[i];
    own.turn = in.get<std::uint32_t>();
    own.grain = in.get<Grain>();
    own.on_device = in.get<bool>();
  }
}

}  // namespace

bool update_plan(Group& group, const Snapshot& snapshot, std::shared_ptr<SavePlan>& plan) {
  const std::vector<std::uint32_t> originals = find_originals(snapshot);
  StrongHash description;
  Packer part;
  description.add(part.put(group.rank()).put(group.size()).put(snapshot.tensors.size()).bytes());
  for_each_claim(snapshot, originals, [&](std::string_view name, std::string_view claim) {
    description.add(part.clear().put(name).put(claim).bytes());
  });

  // The id shows that all ranks' plans are from the same save, whatever communicator they used.
  const bool unchanged = plan && plan->own_description == description.bytes();
  if (group.all_equal(unchanged ? plan->id : 0) && unchanged) return false;

  plan.reset();
  auto fresh = std::make_shared<SavePlan>();
  std::string findings = group.collect(settle_claims(group, snapshot, originals, *fresh));
  Questions table;
  on_root(group, [&] { table = adopt_findings(std::exchange(findings, {}), *fresh); });
  learn_rows(group, std::move(table), snapshot, originals, *fresh);

  std::array<std::uint64_t, 3> roots = {group.is_root() ? unique_number() | 1 : 0,
                                        fresh->tensors.size(), fresh->has_devices ? 1U : 0U};
  group.all_reduce(roots, Group::Reduction::max);
  fresh->id = roots[0];
  fresh->tensor_count = roots[1];
  fresh->has_devices = roots[2] != 0;
  fresh->own_description = description.bytes();
  plan = std::move(fresh);
  return true;
}

}  // namespace relight::detail
