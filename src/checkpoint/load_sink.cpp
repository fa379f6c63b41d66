#include "checkpoint/load_sink.hpp"

#include "base/hash.hpp"
#include "base/log.hpp"
#include "state/dtype.hpp"
#include "state/names.hpp"
#include "state/rounding.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// Whether one element in memory stands for many in the file.
bool is_expanded(const TensorView& tensor) {
  for (std::size_t d = 0; d < tensor.shape.size(); ++d) {
    if (tensor.shape[d] > 1 && tensor.strides[d] == 0) return true;
  }
  return false;
}

}  // namespace

LoadSink::LoadSink(const Group& group, const OpenCheckpoint& checkpoint,
                   const StoredEntries& entries, const OwnEntries& own, const LoadOptions& options,
                   Exclusions& exclusions)
    : rank_(static_cast<std::size_t>(group.rank())),
      checkpoint_(checkpoint),
      entries_(entries),
      own_(own),
      options_(options),
      exclusions_(exclusions),
      resized_(checkpoint.contents().summary.world_size != group.size()) {
  plan_.uses.resize(entries.size());
  terms = {.lenient_about_world = options.world == Match::lenient,
           .lenient_about_keys = options.keys == Match::lenient,
           .lenient_about_dtypes = options.dtypes == Match::lenient,
           .has_renames = !options.renames.empty(),
           .takes_new_settings = options.settings == Settings::new_ones,
           .resized_from = resized_ ? checkpoint.contents().summary.world_size : 0,
           .rank = group.rank(),
           .world_size = group.size()};
}

std::size_t LoadSink::row_for(const StoredEntry& entry) const {
  if (source_rank) return *source_rank;
  const bool is_companion = is_reserved(entry.name_in_file) && !entry.is_generator;
  return is_companion && !own_.documents.contains(rank_) ? 0 : rank_;
}

const RankDocument& LoadSink::document_for(const StoredEntry& entry) const {
  static const RankDocument none;
  const auto found = own_.documents.find(row_for(entry));
  const bool is_allowed = own_.may_use_own || is_record(entry.name_in_file);
  return is_allowed && found != own_.documents.end() ? found->second : none;
}

const StoredEntry* LoadSink::ask_for(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    if (!excludes(name)) plan_.missing.push_back(name);
    return nullptr;
  }
  const StoredEntry& entry = found->second;
  plan_.uses[entry.number] |= LoadPlan::asked;
  if (resized_ && (entry.per_rank() || entry.differing))
    plan_.uses[entry.number] |= LoadPlan::remapped;
  return &entry;
}

void LoadSink::note_absent(const std::string& name) {
  // After a resize it is expected: the rank keeps what it has.
  if (!resized_) plan_.missing.push_back(name);
}

void LoadSink::note_mismatch(const std::string& name, std::string_view in_file,
                             std::string_view in_state) {
  plan_.mismatches.push_back(cat(name, " is ", in_file, " in the file but ", in_state, " here"));
}

const Value* LoadSink::own_value(const std::string& name, const StoredEntry& entry) const {
  if (const auto given = own_.remapped.find(name); given != own_.remapped.end()) {
    return std::get_if<Value>(&given->second);
  }
  const Value::Map& values = document_for(entry).values;
  const auto found = values.find(entry.name_in_file);
  return found == values.end() ? nullptr : &found->second;
}

std::optional<StoredTensor> LoadSink::own_tensor(const std::string& name,
                                                 const StoredEntry& entry) const {
  if (entry.tensor != nullptr) return StoredTensor{entry.tensor->dtype, entry.tensor->shape};
  if (const auto given = own_.remapped.find(name); given != own_.remapped.end()) {
    const auto* tensor = std::get_if<TensorView>(&given->second);
    if (tensor == nullptr) return std::nullopt;
    return StoredTensor{tensor->dtype, tensor->shape};
  }
  const auto& tensors = document_for(entry).tensors;
  const auto found = tensors.find(entry.name_in_file);
  if (found == tensors.end()) return std::nullopt;
  return StoredTensor{found->second.dtype, found->second.shape};
}

const RankTensor* LoadSink::own_copy(const StoredEntry& entry, const Shard& shard) const {
  for (auto [copy, end] = document_for(entry).tensors.equal_range(entry.name_in_file); copy != end;
       ++copy) {
    const RankTensor& stored = copy->second;
    if (stored.dtype == shard.tensor.dtype && Box{stored.origin, stored.shape} == box_of(shard)) {
      return &stored;
    }
  }
  return nullptr;
}

void LoadSink::tensor(DeclaredTensor&& tensor) {
  if (!entries_.contains(tensor.name)) {
    lacking_.push_back(std::move(tensor));
    return;
  }
  const StoredEntry& entry = *ask_for(tensor.name);
  const bool filled = fill(tensor, entry);
  if (filled && tensor.steady) check_ties(tensor, entry);
  (filled ? plan_.filled : plan_.kept).push_back(std::move(tensor.name));
}

void LoadSink::check_ties(const DeclaredTensor& tensor, const StoredEntry& entry) {
  if (entry.tensor == nullptr || tensor.shards.empty()) return;
  const void* memory = tensor.shards.front().tensor.data;
  const StoredEntry& first = *tied_here_.try_emplace(memory, &entry).first->second;
  // Views of one buffer may start at the same address, and the file has those apart.
  if (first.region != entry.region && first.tensor->shape == tensor.shape &&
      checkpoint_.regions().all[first.region].crc == checkpoint_.regions().all[entry.region].crc) {
    note_inexact(cat(first.name_in_file, " and ", tensor.name, " are tied, and were not"));
  }
  if (!entry.has_aliases) return;
  const auto& [name, address] =
      tied_in_file_.try_emplace(entry.region, tensor.name, memory).first->second;
  if (address != memory) note_inexact(cat(name, " and ", tensor.name, " were tied, and are not"));
}

LoadPlan LoadSink::take_plan() {
  if (const Value* left_out = stored_record(record::gaps)) {
    for (const Value& gap : left_out->list()) note_inexact(gap.string());
  }
  // Other formats keep one name of a tied weight.
  const auto is_filled = [&](const Shard& shard) {
    const std::string key = storage_key(shard.tensor);
    return targets_.contains(key) || converted_.contains(key);
  };
  for (const DeclaredTensor& tensor : lacking_) {
    const bool is_tied = !tensor.shards.empty() && std::ranges::all_of(tensor.shards, is_filled);
    (is_tied ? plan_.filled : plan_.kept).push_back(tensor.name);
    if (!excludes(tensor.name) && !is_tied) plan_.missing.push_back(tensor.name);
  }
  return std::move(plan_);
}

bool LoadSink::fill(const DeclaredTensor& tensor, const StoredEntry& entry) {
  const std::optional<StoredTensor> stored = own_tensor(tensor.name, entry);
  if (!stored) {
    if (entry.value != nullptr || own_value(tensor.name, entry) != nullptr) {
      note_mismatch(tensor.name, "a value", describe(tensor.dtype, tensor.shape));
    } else {
      note_absent(tensor.name);
    }
    return false;
  }
  if (terms.lenient_about_dtypes && stored->dtype != tensor.dtype &&
      stored->shape == tensor.shape && is_convertible(stored->dtype) &&
      is_convertible(tensor.dtype)) {
    fill_converted(tensor, entry, stored->dtype);
    return true;
  }
  if (stored->dtype != tensor.dtype || stored->shape != tensor.shape) {
    note_mismatch(tensor.name, describe(stored->dtype, stored->shape),
                  describe(tensor.dtype, tensor.shape));
    return false;
  }
  for (const Shard& shard : tensor.shards) fill_shard(tensor.name, entry, shard);
  return true;
}

void LoadSink::fill_shard(const std::string& name, const StoredEntry& entry, const Shard& shard) {
  if (is_expanded(shard.tensor)) {
    const TensorView aside = allocate_tensor(shard.tensor.dtype, shard.tensor.shape);
    fill_shard(name, entry, {shard.offset, aside});
    plan_.changes.emplace_back([name, aside, live = shard.tensor] {
      copy_tensor(aside, live);
      if (crc_of(live) == crc_of(aside)) return;
      throw IncompatibleError(name +
                              " is an expanded view here, but its elements differ in the file");
    });
    return;
  }
  if (const auto given = own_.remapped.find(name); given != own_.remapped.end()) {
    const auto& source = std::get<TensorView>(given->second);
    if (source.shape == shard.tensor.shape) {
      plan_.changes.emplace_back([source, target = shard.tensor] { copy_tensor(source, target); });
      return;
    }
  } else if (const RankTensor* copy = own_copy(entry, shard)) {
    const std::size_t region = checkpoint_.regions().of_rank_tensors(row_for(entry));
    add_piece(name, piece_in_row(region, copy->offset, shard.tensor));
    return;
  }
  if (entry.per_rank()) {
    note_mismatch(name, "per rank", "sharded");
    return;
  }
  if (entry.differing) plan_.uses[entry.number] |= LoadPlan::remapped;
  add_piece(name, {entry.region, box_of(shard), shard.tensor});
}

void LoadSink::fill_converted(const DeclaredTensor& tensor, const StoredEntry& entry,
                              DType stored) {
  plan_.converted.push_back(tensor.name);
  for (const Shard& shard : tensor.shards) {
    if (!converted_.insert(storage_key(shard.tensor)).second) continue;
    const TensorView aside = allocate_tensor(stored, shard.tensor.shape);
    fill_shard(tensor.name, entry, {shard.offset, aside});
    plan_.changes.emplace_back([name = tensor.name, aside, live = shard.tensor] {
      if (convert_tensor(aside, live))
        log_warning(cat(name, " has elements that are too large for ", name_of(live.dtype)));
    });
  }
}

void LoadSink::add_piece(const std::string& name, Piece piece) {
  const auto [target, is_new] =
      targets_.try_emplace(storage_key(piece.memory), plan_.pieces.size(), name);
  if (is_new) {
    plan_.pieces.push_back(std::move(piece));
    return;
  }
  const auto& [earlier_piece, earlier_name] = target->second;
  const Piece& earlier = plan_.pieces[earlier_piece];
  if (earlier.region == piece.region && earlier.box == piece.box) return;
  std::string conflict =
      cat(earlier_name, " and ", name, " share their memory here but differ in the file");
  const FileRegions& regions = checkpoint_.regions();
  const auto is_whole_tensor = [&](const Piece& one) {
    return one.region < regions.tensor_count && one.box.extent == regions.all[one.region].shape;
  };
  if (is_whole_tensor(earlier) && is_whole_tensor(piece)) {
    if (regions.all[earlier.region].crc != regions.all[piece.region].crc) {
      plan_.mismatches.push_back(std::move(conflict));
    }
    return;
  }
  // The file has no checksums of these parts, so the second is read aside and compared.
  const TensorView live =
      std::exchange(piece.memory, allocate_tensor(piece.memory.dtype, piece.memory.shape));
  plan_.checks.emplace_back([live, aside = piece.memory, conflict] {
    if (crc_of(live) != crc_of(aside)) throw IncompatibleError(conflict);
  });
  plan_.pieces.push_back(std::move(piece));
}

std::optional<Value> LoadSink::find_value(const std::string& name, const StoredEntry& entry) {
  if (const Value* own = own_value(name, entry)) return *own;
  if (entry.value != nullptr) {
    if (entry.differing) plan_.uses[entry.number] |= LoadPlan::remapped;
    return *entry.value;
  }
  if (const auto tensor = own_tensor(name, entry)) {
    note_mismatch(name, describe(tensor->dtype, tensor->shape), "a value");
  } else {
    note_absent(name);
  }
  return std::nullopt;
}

std::optional<Value> LoadSink::value(const std::string& name, bool /*per_rank*/,
                                     Value&& /*current*/) {
  const StoredEntry* entry = ask_for(name);
  return entry != nullptr ? find_value(name, *entry) : std::nullopt;
}

void LoadSink::generator(const std::string& name, bool /*per_rank*/,
                         const std::shared_ptr<Generator>& generator) {
  plan_.generators.push_back(name);
  const StoredEntry* entry = ask_for(name);
  if (entry == nullptr) return;
  std::optional<Value> state = find_value(name, *entry);
  if (!state && resized_ && options_.new_ranks == NewRanks::copy_rank_0) {
    const Value::Map& values = own_.documents.at(0).values;
    if (const auto found = values.find(entry->name_in_file); found != values.end())
      state = found->second;
  }
  if (state) {
    generator->check_state(*state);
    plan_.generator_changes.emplace_back(
        [generator, loaded = *std::move(state)] { generator->set_state(loaded); });
  } else if (resized_) {
    plan_.generator_changes.emplace_back(
        [generator, seed = fresh_seed(name)] { generator->reseed(seed); });
  }
}

std::uint64_t LoadSink::fresh_seed(const std::string& name) {
  // From the saved state alone, so that it repeats, and differs from run to run and step to step.
  if (!file_seed_) {
    const auto step = static_cast<std::uint64_t>(checkpoint_.contents().summary.step);
    file_seed_ = mix(step, own_.documents.at(0).encode());
  }
  return mix(mix(*file_seed_, name), rank_);
}

std::optional<StoredTensor> LoadSink::stored(const std::string& name) {
  const auto found = entries_.find(name);
  return found == entries_.end() ? std::nullopt : own_tensor(name, found->second);
}

std::string LoadSink::stored_alias(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return {};
  const StoredEntry& entry = found->second;
  if (entry.tensor != nullptr) return entry.has_aliases ? cat(entry.region) : "";
  const auto& tensors = document_for(entry).tensors;
  const auto own = tensors.find(entry.name_in_file);
  if (own == tensors.end() || element_count(own->second.shape) == 0) return {};
  if (row_offsets_.first != &tensors) {
    row_offsets_ = {&tensors, {}};
    for (const auto& [other, stored] : tensors) {
      if (element_count(stored.shape) > 0) row_offsets_.second.insert(stored.offset);
    }
  }
  const std::uint64_t offset = own->second.offset;
  return row_offsets_.second.count(offset) > 1 ? cat(row_for(entry), ':', offset) : "";
}

const Value* LoadSink::stored_record(const std::string& name) {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : own_value(name, found->second);
}

bool LoadSink::holds(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return false;
  const StoredEntry& entry = found->second;
  return !entry.per_rank() || own_value(name, entry) != nullptr || own_tensor(name, entry);
}

std::vector<std::string> LoadSink::stored_names(const std::string& prefix) {
  std::vector<std::string> names;
  for (auto at = entries_.lower_bound(prefix);
       at != entries_.end() && at->first.starts_with(prefix); ++at) {
    if (holds(at->first)) names.push_back(at->first);
  }
  return names;
}

void LoadSink::on_loaded(std::function<void()>&& apply) {
  plan_.changes.push_back(std::move(apply));
}

void LoadSink::note_inexact(const std::string& reason) { plan_.inexact_because.push_back(reason); }

}  // namespace relight::detail
