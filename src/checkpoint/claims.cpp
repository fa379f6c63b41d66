#include "checkpoint/claims.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/text.hpp"

namespace relight::detail {
namespace {

/// A claim is this, and then its boxes.
Finding unpack_claim(Unpacker& in) {
  return {in.get<EntryKind>(), in.get<DType>(), in.get_brief_shape(), in.get_brief_text(),
          in.get<bool>()};
}

Packer& pack_claim(Packer& out, EntryKind kind, DType dtype = DType::uint8, const Shape& shape = {},
                   std::string_view alias_of = {}, bool on_device = false) {
  return out.put(kind).put(dtype).put_brief(shape).put_brief(alias_of).put(on_device);
}

std::string describe(const Finding& claim) {
  if (claim.kind == EntryKind::tensor) return detail::describe(claim.dtype, claim.shape);
  if (claim.kind == EntryKind::value) return "a replicated value";
  return claim.kind == EntryKind::generator ? "a generator" : "a per-rank entry";
}

std::string shards_key(const DeclaredTensor& tensor) {
  Packer key;
  key.put(tensor.shape);
  for (const Shard& shard : tensor.shards) key.put(shard.offset).put(storage_key(shard.tensor));
  return key.take();
}

}  // namespace

void Finding::pack(Packer& out) const {
  pack_claim(out, kind, dtype, shape, alias_of, on_device).put(holding_ranks).put(grain);
}

Finding Finding::unpack(Unpacker& in) {
  Finding finding = unpack_claim(in);
  finding.holding_ranks = in.get<std::uint32_t>();
  finding.grain = in.get<Grain>();
  return finding;
}

std::vector<std::uint32_t> find_originals(const Snapshot& snapshot) {
  const auto& tensors = snapshot.tensors;
  std::vector<std::uint32_t> originals(tensors.size());
  std::iota(originals.begin(), originals.end(), 0);
  std::vector<std::pair<const void*, std::uint32_t>> by_address;
  for (const std::uint32_t i : originals) {
    if (!tensors[i].per_rank && !tensors[i].shards.empty())
      by_address.emplace_back(tensors[i].shards.front().tensor.data, i);
  }
  std::ranges::sort(by_address);
  for (auto first = by_address.begin(); first != by_address.end();) {
    const auto end = std::find_if(first, by_address.end(),
                                  [&](const auto& next) { return next.first != first->first; });
    const std::span together(std::exchange(first, end), end);
    if (together.size() == 1) continue;
    std::ranges::sort(together, {},
                      [&](const auto& one) -> const auto& { return tensors[one.second].name; });
    std::map<std::string, std::uint32_t> least;
    for (const auto& [address, i] : together)
      originals[i] = least.try_emplace(shards_key(tensors[i]), i).first->second;
  }
  return originals;
}

void for_each_claim(const Snapshot& snapshot, std::span<const std::uint32_t> originals,
                    const std::function<void(std::string_view, std::string_view)>& visit) {
  Packer claim;
  for (std::size_t i = 0; i < snapshot.tensors.size(); ++i) {
    const DeclaredTensor& tensor = snapshot.tensors[i];
    if (tensor.per_rank) {
      visit(tensor.name, pack_claim(claim.clear(), EntryKind::per_rank).bytes());
      continue;
    }
    const std::string_view original = snapshot.tensors[originals[i]].name;
    pack_claim(claim.clear(), EntryKind::tensor, tensor.dtype, tensor.shape,
               originals[i] == i ? "" : original,
               std::ranges::any_of(tensor.shards, [](auto& one) { return !!one.tensor.device; }));
    for (const Shard& shard : tensor.shards) pack_box(claim, shard.offset, shard.tensor.shape);
    visit(tensor.name, claim.bytes());
  }
  for (const DeclaredValue& value : snapshot.values) {
    if (value.per_rank) {
      pack_claim(claim.clear(), value.is_generator ? EntryKind::generator : EntryKind::per_rank);
    } else {
      // A replicated value is held like the one element of a scalar.
      pack_box(pack_claim(claim.clear(), EntryKind::value), {}, {});
    }
    visit(value.name, claim.bytes());
  }
}

Finding check_claims(std::string_view name, std::span<Asked> claims) {
  Finding agreed;
  std::vector<Box> boxes;
  std::vector<std::size_t> box_ends;
  for (const Asked& question : claims) {
    Unpacker in(question.body);
    const Finding claim = unpack_claim(in);
    if (box_ends.empty()) agreed = claim;
    if (claim.kind != agreed.kind || claim.dtype != agreed.dtype || claim.shape != agreed.shape) {
      throw UsageError(cat(name, " is ", describe(agreed), " on rank ", claims.front().rank,
                           " but ", describe(claim), " on rank ", question.rank));
    }
    agreed.on_device = agreed.on_device || claim.on_device;
    if (!in.done() && agreed.holding_ranks++ == 0) agreed.alias_of = claim.alias_of;
    if (!in.done() && agreed.alias_of != claim.alias_of) agreed.alias_of = {};
    while (!in.done()) boxes.push_back(unpack_box(in));
    box_ends.push_back(boxes.size());
  }

  const Holders holders(boxes);
  if (agreed.kind == EntryKind::tensor) {
    if (const auto flaw = tiling_flaw(agreed.shape, holders.distinct))
      throw UsageError(cat(name, ": ", *flaw));
    agreed.grain = holders.grain(agreed.dtype, agreed.shape);
  }
  for (std::size_t i = 0, box = 0; i < claims.size(); ++i) {
    Packer answer;
    for (; box < box_ends[i]; ++box) holders.holdings[box].pack(answer);
    claims[i].answer = answer.take();
  }
  return agreed;
}

}  // namespace relight::detail
