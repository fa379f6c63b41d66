#include "checkpoint/write_plan.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "comm/agreement.hpp"
#include "comm/shuffle.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "transfer/movers.hpp"

namespace relight::detail {

OwnRow::OwnRow(Snapshot& snapshot, const NameSet& differing) {
  RankDocument contents;
  for (DeclaredValue& value : snapshot.values) {
    if (value.per_rank) {
      contents.values[value.name] = std::move(value.value);
    } else if (differing.contains(value.name)) {
      contents.values[value.name] = value.value;
    }
  }

  std::vector<const DeclaredTensor*> own;
  for (const DeclaredTensor& tensor : snapshot.tensors) {
    if (tensor.per_rank || differing.contains(tensor.name)) own.push_back(&tensor);
  }
  // Wide elements first: then each tensor is aligned to its element, with no padding.
  std::ranges::sort(own, [](const DeclaredTensor* a, const DeclaredTensor* b) {
    if (element_bytes(a->dtype) == element_bytes(b->dtype)) return a->name < b->name;
    return element_bytes(a->dtype) > element_bytes(b->dtype);
  });

  std::unordered_map<std::string, std::uint64_t> offsets;
  for (const DeclaredTensor* tensor : own) {
    if (tensor->per_rank && tensor->shards.empty()) {
      contents.tensors.emplace(
          tensor->name, RankTensor{tensor->dtype, tensor->shape, Box::whole(tensor->shape).offset});
    }
    for (const Shard& shard : tensor->shards) {
      const auto [stored, is_new] = offsets.try_emplace(storage_key(shard.tensor), tensor_bytes);
      if (is_new) {
        tensors.push_back({shard_in_row(tensor_bytes, shard.tensor), is_reserved(tensor->name)});
        tensor_bytes += byte_count(tensor->dtype, shard.tensor.shape);
      }
      contents.tensors.emplace(tensor->name, RankTensor{tensor->dtype, shard.tensor.shape,
                                                        shard.offset, stored->second});
    }
  }
  document = contents.encode();
}

WritePlan::WritePlan(Group& group, Snapshot& snapshot, SavePlan& plan, NameSet differing,
                     const Metadata& metadata, const Hdf5Thread& hdf5_thread)
    : self_(static_cast<std::size_t>(group.rank())),
      snapshot_(snapshot),
      plan_(plan),
      differing_(std::move(differing)) {
  collect_rows_and_values(group);
  on_root(group, [&] { update_layout(metadata, hdf5_thread); });
  share_offsets(group);
}

/// Each rank learns where its row goes. Rank 0 gets the sizes of all rows, and each replicated
/// value from one holder.
void WritePlan::collect_rows_and_values(Group& group) {
  Packer to_root;
  on_all(group, [&] {
    own_row_ = OwnRow(snapshot_, differing_);
    Value::Map values;
    for (std::size_t i = 0; i < snapshot_.values.size(); ++i) {
      DeclaredValue& value = snapshot_.values[i];
      if (value.per_rank || plan_.own_values[i].holder != 0) continue;
      values.emplace(value.name, std::move(value.value));
    }
    if (group.is_root()) own_values_ = std::exchange(values, {});
    const Document document =
        values.empty() ? Document() : Document::of(values, "the replicated values");
    to_root.put(own_row_.document.size()).put(own_row_.tensor_bytes);
    to_root.put(RankDocument::has_bulk(own_row_.document)).put(document.json).put(document.bulk);
  });
  from_ranks_ = group.collect(to_root.take());

  std::array<std::uint64_t, 2> before = {own_row_.document.size(), own_row_.tensor_bytes};
  group.sum_before(before);
  own_extents_ = {{before[0], own_row_.document.size()}, {before[1], own_row_.tensor_bytes}};
}

void WritePlan::update_layout(const Metadata& metadata, const Hdf5Thread& hdf5_thread) {
  Contents contents{.summary = metadata.summary,
                    .values = std::move(own_values_),
                    .entries = plan_.entries,
                    .config = metadata.config,
                    .provenance = metadata.provenance};
  const std::string messages = std::exchange(from_ranks_, {});
  bool rows_have_bulk = false;
  RankRow row;
  for (Unpacker in(messages); !in.done(); rows_.push_back(row)) {
    for (Extent* part : {&row.document, &row.tensors})
      *part = {part->offset + part->size, in.get<std::uint64_t>()};
    rows_have_bulk = in.get<bool>() || rows_have_bulk;
    const std::string_view json = in.get_text();
    const std::string_view bulk = in.get_text();
    if (!json.empty()) contents.values.merge(from_json(json, bulk).map());
  }
  contents.entries.differing = {differing_.begin(), differing_.end()};
  builder_ = std::make_unique<FileBuilder>(contents);
  LayoutRequest request = builder_->request(plan_.tensors, plan_.originals, rows_, rows_have_bulk);
  request.alignment_bytes = metadata.alignment_bytes;

  std::optional<Layout>& layout = plan_.layout;
  if (!layout || !layout->serves(request)) {
    layout.reset();
    Layout fresh;
    hdf5_thread([&] { fresh = lay_out(request); });
    for (std::size_t i = 0; i < plan_.tensors.size(); ++i)
      plan_.tensors.set_offset(i, fresh.tensor_offsets[i]);
    std::exchange(fresh.tensor_offsets, {});
    layout = std::move(fresh);
    ++plan_.layout_number;
  }
  for (std::size_t i = 0; i < plan_.tensors.size(); ++i) plan_.tensors.set_crc(i, 0);
  layout_ = &*layout;
}

void WritePlan::share_offsets(Group& group) {
  Packer out;
  if (group.is_root()) {
    out.put(layout_->file_bytes).put(plan_.layout_number);
    out.put(layout_->datasets.at(dataset::rank_documents).offset);
    out.put(layout_->datasets.at(dataset::rank_tensors).offset);
    for (const Range& range : FileBuilder::ranges_written(*layout_))
      out.put(range.begin).put(range.end);
  }
  std::string message = out.take();
  group.broadcast(message, 0);

  Unpacker in(message);
  file_bytes_ = in.get<std::uint64_t>();
  const auto layout_number = in.get<std::uint64_t>();
  documents_offset_ = in.get<std::uint64_t>();
  row_tensors_offset_ = in.get<std::uint64_t>();
  while (!in.done()) metadata_.push_back({in.get<std::uint64_t>(), in.get<std::uint64_t>()});

  // A save that failed may have left some ranks with the offsets of an earlier layout.
  if (!group.any(plan_.placed_in != layout_number)) return;
  place_own_tensors(group);
  plan_.placed_in = layout_number;
}

void WritePlan::place_own_tensors(Group& group) {
  Questions offsets;
  for (std::uint32_t row = 0; row < plan_.tensors.size(); ++row)
    offsets.add(Packer().put(row).bytes(), Packer().put(plan_.tensors[row].offset).bytes());
  TextList rows;
  for (std::size_t i = 0; i < snapshot_.tensors.size(); ++i) {
    if (!snapshot_.tensors[i].per_rank) rows.add(Packer().put(plan_.own_tensors[i].row).bytes());
  }
  const TextList found = look_up(group, std::move(offsets), rows);
  for (std::size_t i = 0, next = 0; i < snapshot_.tensors.size(); ++i) {
    if (!snapshot_.tensors[i].per_rank)
      plan_.own_tensors[i].offset = Unpacker(found[next++]).get<std::uint64_t>();
  }
}

std::vector<Piece> WritePlan::plan_pieces(Io io, bool compared, bool in_turns) {
  std::vector<Piece> pieces;
  pieces.reserve(plan_.shard_holdings.size() + own_row_.tensors.size() + 1);
  regions_.reserve(snapshot_.tensors.size() + 2);
  for (std::size_t i = 0; i < snapshot_.tensors.size(); ++i) {
    const DeclaredTensor& tensor = snapshot_.tensors[i];
    const SavePlan::Own& own = plan_.own_tensors[i];
    if (tensor.per_rank || own.original || tensor.shards.empty()) continue;
    const auto number = static_cast<std::uint32_t>(regions_.size());
    Region& region = regions_.emplace_back(
        tensor_region(own.row, {tensor.name, tensor.dtype, tensor.shape, own.offset}));
    region.route = route_for(io, region.file_range.size(), own.grain);
    // Holders share the writing only of copies known to be equal, so a file never holds a mix.
    const bool equal = compared && !differing_.contains(tensor.name);
    const bool is_shared = equal && !(in_turns && own.on_device);
    for (std::size_t k = 0; k < tensor.shards.size(); ++k) {
      const Holding& holding = plan_.holding_of(i, k);
      region.is_led_here = region.is_led_here || holding.is_first();
      if (!is_shared && !(equal ? own.has_turn(holding) : holding.holder == 0)) continue;
      pieces.push_back({number, is_reserved(tensor.name), &tensor.shards[k],
                        is_shared ? holding.holder : 0, is_shared ? holding.holders : 1});
    }
  }
  add_row_pieces(io, pieces);
  return pieces;
}

void WritePlan::add_row_pieces(Io io, std::vector<Piece>& pieces) {
  const auto add_region = [&](RowPart part, std::uint64_t dataset_offset, const Extent& extent,
                              std::uint64_t boxes) {
    Region& region = regions_.emplace_back(
        row_region(region_number(plan_.tensor_count, self_, part), part, dataset_offset, extent));
    region.route = route_for(io, extent.size, grain_of(extent.size, boxes, boxes));
    region.is_led_here = true;
    return static_cast<std::uint32_t>(regions_.size() - 1);
  };
  own_document_ = shard_in_row(0, view_of_text(own_row_.document));
  pieces.push_back({add_region(RowPart::document, documents_offset_, own_extents_.document, 1),
                    false, &own_document_});
  if (own_row_.tensors.empty()) return;
  const std::uint32_t region = add_region(RowPart::tensors, row_tensors_offset_,
                                          own_extents_.tensors, own_row_.tensors.size());
  for (const OwnRow::Placed& placed : own_row_.tensors)
    pieces.push_back({region, placed.is_reserved, &placed.shard});
}

void WritePlan::note(std::span<const RegionSum> sums) {
  for (const RegionSum& sum : sums) {
    if (sum.region < plan_.tensor_count) {
      plan_.tensors.set_crc(sum.region, sum.crc);
      continue;
    }
    const std::size_t rank = (sum.region - plan_.tensor_count) / 2;
    const bool is_document = sum.region == all_regions().number_of(rank, RowPart::document);
    (is_document ? rows_[rank].document : rows_[rank].tensors).crc = sum.crc;
  }
  for (std::size_t i = 0; i < plan_.originals.size(); ++i) {
    if (plan_.originals[i] != i) plan_.tensors.set_crc(i, plan_.tensors[plan_.originals[i]].crc);
  }
}

std::vector<Region> WritePlan::written_regions() const {
  std::vector<Region> written;
  const FileRegions all = all_regions();
  for (std::size_t i = 0; i < all.size(); ++i) {
    const bool is_alias = i < plan_.originals.size() && plan_.originals[i] != i;
    if (!is_alias && all[i].file_range.size() > 0) written.push_back(all[i]);
  }
  return written;
}

void WritePlan::finish(const File& file, NonFinite non_finite) {
  builder_->finish(file, *layout_, plan_.tensors, rows_, non_finite);
}

}  // namespace relight::detail
