#include "checkpoint/write_plan.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "comm/agreement.hpp"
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
        tensors.push_back({tensor_bytes, shard.tensor, is_reserved(tensor->name)});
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

/// Every rank learns where each row goes. Rank 0 gets each replicated value from one holder.
void WritePlan::collect_rows_and_values(Group& group) {
  std::string own_values;
  on_all(group, [&] {
    own_row_ = OwnRow(snapshot_, differing_);
    Value::Map values;
    for (std::size_t i = 0; i < snapshot_.values.size(); ++i) {
      DeclaredValue& value = snapshot_.values[i];
      if (value.per_rank || plan_.own_values[i].holder != 0) continue;
      values.emplace(value.name, std::move(value.value));
    }
    if (group.is_root()) {
      own_values_ = std::move(values);
    } else if (!values.empty()) {
      const Document document = Document::of(values, "the replicated values");
      own_values = Packer().put(document.json).put(document.bulk).take();
    }
  });
  values_by_rank_ = group.gather(own_values);

  std::vector<std::uint64_t> sizes(3 * static_cast<std::size_t>(group.size()));
  std::ranges::copy(std::array<std::uint64_t, 3>{own_row_.document.size(), own_row_.tensor_bytes,
                                                 own_row_.tensors.size()},
                    &sizes[3 * self_]);
  sizes.push_back(RankDocument::has_bulk(own_row_.document) ? 1 : 0);
  group.all_reduce(sizes, Group::Reduction::sum);
  rows_have_bulk_ = sizes.back() > 0;
  sizes.pop_back();
  std::uint64_t document_bytes = 0;
  std::uint64_t row_tensor_bytes = 0;
  for (std::size_t i = 0; i < sizes.size(); i += 3) {
    rows_.push_back({{document_bytes, sizes[i]}, {row_tensor_bytes, sizes[i + 1]}});
    row_tensor_counts_.push_back(sizes[i + 2]);
    document_bytes += sizes[i];
    row_tensor_bytes += sizes[i + 1];
  }
}

void WritePlan::update_layout(const Metadata& metadata, const Hdf5Thread& hdf5_thread) {
  Contents contents{.summary = metadata.summary,
                    .values = std::move(own_values_),
                    .entries = plan_.entries,
                    .config = metadata.config,
                    .provenance = metadata.provenance};
  for (const std::string& message : std::exchange(values_by_rank_, {})) {
    if (message.empty()) continue;
    Unpacker in(message);
    const std::string_view json = in.get_text();
    contents.values.merge(from_json(json, in.get_text()).map());
  }
  contents.entries.differing = {differing_.begin(), differing_.end()};
  builder_ = std::make_unique<FileBuilder>(contents);
  LayoutRequest request = builder_->request(plan_.tensors, plan_.originals, rows_, rows_have_bulk_);
  request.alignment_bytes = metadata.alignment_bytes;

  std::optional<Layout>& layout = plan_.layout;
  if (!layout || !layout->serves(request)) {
    Layout fresh;
    hdf5_thread([&] { fresh = lay_out(request); });
    layout = std::move(fresh);
  }
  layout_ = &*layout;
}

void WritePlan::share_offsets(Group& group) {
  Packer out;
  if (group.is_root()) {
    out.put(layout_->file_bytes).put(layout_->tensor_offsets);
    out.put(layout_->datasets.at(dataset::rank_documents).offset);
    out.put(layout_->datasets.at(dataset::rank_tensors).offset);
    for (const Range& range : FileBuilder::ranges_written(*layout_))
      out.put(range.begin).put(range.end);
  }
  std::string message = out.take();
  group.broadcast(message, 0);

  Unpacker in(message);
  file_bytes_ = in.get<std::uint64_t>();
  const std::vector<std::uint64_t> offsets = in.get_vector<std::uint64_t>();
  for (std::size_t i = 0; i < offsets.size(); ++i) plan_.tensors[i].offset = offsets[i];
  const auto documents_offset = in.get<std::uint64_t>();
  regions_ = FileRegions(plan_.tensors, rows_, documents_offset, in.get<std::uint64_t>());
  while (!in.done()) metadata_.push_back({in.get<std::uint64_t>(), in.get<std::uint64_t>()});
}

void WritePlan::route_regions(Io io) {
  const auto route = [&](std::size_t number, Grain grain) {
    Region& region = regions_.all[number];
    if (region.file_range().size() > 0) region.route = route_for(io, region, grain);
  };
  for (std::size_t i = 0; i < plan_.tensors.size(); ++i) {
    if (plan_.originals[i] == i) route(i, plan_.grains[i]);
  }
  for (std::size_t rank = 0; rank < rows_.size(); ++rank) {
    route(regions_.of_document(rank), grain_of(rows_[rank].document.size, 1, 1));
    const std::uint64_t count = row_tensor_counts_[rank];
    route(regions_.of_rank_tensors(rank), grain_of(rows_[rank].tensors.size, count, count));
  }
}

std::vector<Piece> WritePlan::own_pieces(bool compared, bool in_turns) {
  std::vector<Piece> pieces;
  for (std::size_t i = 0; i < snapshot_.tensors.size(); ++i) {
    const DeclaredTensor& tensor = snapshot_.tensors[i];
    const SavePlan::Own& own = plan_.own_tensors[i];
    if (!own.tensor || plan_.originals[*own.tensor] != *own.tensor) continue;
    // Holders share the writing only of copies known to be equal, so a file never holds a mix.
    const bool equal = compared && !differing_.contains(tensor.name);
    const bool is_shared = equal && !(in_turns && plan_.on_device[*own.tensor]);
    for (std::size_t k = 0; k < tensor.shards.size(); ++k) {
      const Holding& holding = own.holdings[k];
      if (!is_shared && !(equal ? plan_.has_turn(*own.tensor, holding) : holding.holder == 0))
        continue;
      pieces.push_back({*own.tensor, box_of(tensor.shards[k]), tensor.shards[k].tensor,
                        is_shared ? holding.holder : 0, is_shared ? holding.holders : 1});
      pieces.back().may_be_non_finite = is_reserved(tensor.name);
    }
  }
  pieces.push_back(piece_in_row(regions_.of_document(self_), 0, view_of_text(own_row_.document)));
  for (const OwnRow::Placed& placed : own_row_.tensors) {
    pieces.push_back(piece_in_row(regions_.of_rank_tensors(self_), placed.offset, placed.tensor));
    pieces.back().may_be_non_finite = placed.is_reserved;
  }
  return pieces;
}

void WritePlan::finish(const File& file, std::span<const std::uint32_t> crcs,
                       NonFinite non_finite) {
  for (std::size_t i = 0; i < plan_.tensors.size(); ++i) {
    plan_.tensors[i].crc = crcs[plan_.originals[i]];
  }
  for (std::size_t rank = 0; rank < rows_.size(); ++rank) {
    rows_[rank].document.crc = crcs[regions_.of_document(rank)];
    rows_[rank].tensors.crc = crcs[regions_.of_rank_tensors(rank)];
  }
  builder_->finish(file, *layout_, plan_.tensors, rows_, non_finite);
}

}  // namespace relight::detail
