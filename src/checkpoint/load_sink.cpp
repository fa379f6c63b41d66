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
  plan_.asked = plan_.remapped = Bits(checkpoint.contents().entry_count());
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

std::optional<StoredEntry> LoadSink::ask_for(const std::string& name) {
  const std::optional<StoredEntry> entry = entries_.find(name);
  if (entry) {
    note_asked(*entry);
  } else if (!excludes(name)) {
    plan_.missing.push_back(name);
  }
  return entry;
}

void LoadSink::note_asked(const StoredEntry& entry) {
  plan_.asked.insert(entry.number);
  if (resized_ && (entry.per_rank() || entry.differing)) plan_.remapped.insert(entry.number);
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
  if (entry.is_in_index) {
    const IndexRow row = checkpoint_.contents().tensors[entry.number];
    return StoredTensor{row.dtype, row.shape};
  }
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
  const std::optional<StoredEntry> entry = entries_.find(tensor.name);
  if (!entry) {
    lacking_.push_back(std::move(tensor));
    return;
  }
  note_asked(*entry);
  const void* memory = tensor.shards.empty() ? nullptr : tensor.shards.front().tensor.data;
  if (!fill(tensor, *entry)) {
    plan_.kept.push_back(std::move(tensor.name));
    return;
  }
  if (tensor.steady && entry->is_in_index && memory != nullptr)
    check_ties(tensor.name, memory, *entry);
  plan_.filled.add(tensor.name);
}

void LoadSink::check_ties(const std::string& name, const void* memory, const StoredEntry& entry) {
  const Index& index = checkpoint_.contents().tensors;
  const IndexRow own = index[entry.number];
  const IndexRow first = index[tied_here_.try_emplace(memory, entry.number).first->second];
  // Views of one buffer may start at the same address, and the file has those apart.
  if (first.offset != own.offset && first.shape == own.shape && first.crc == own.crc)
    note_inexact(cat(first.name, " and ", name, " are tied, and were not"));
  if (!entry.has_aliases) return;
  const auto& [other, address] =
      tied_in_file_.try_emplace(entry.region, name, memory).first->second;
  if (address != memory) note_inexact(cat(other, " and ", name, " were tied, and are not"));
}

LoadPlan LoadSink::take_plan() {
  if (const Value* left_out = stored_record(record::gaps)) {
    for (const Value& gap : left_out->list()) note_inexact(gap.string());
  }
  // Other formats keep one name of a tied weight.
  const auto is_filled = [&](const Shard& shard) {
    const std::string key = storage_key(shard.tensor);
    return storages_.find(key) || converted_.contains(key);
  };
  for (const DeclaredTensor& tensor : lacking_) {
    const bool is_tied = !tensor.shards.empty() && std::ranges::all_of(tensor.shards, is_filled);
    is_tied ? plan_.filled.add(tensor.name) : plan_.kept.push_back(tensor.name);
    if (!excludes(tensor.name) && !is_tied) plan_.missing.push_back(tensor.name);
  }
  plan_.kept_alive = std::move(kept_alive);
  return std::move(plan_);
}

bool LoadSink::fill(DeclaredTensor& tensor, const StoredEntry& entry) {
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
  for (Shard& shard : tensor.shards) fill_shard(tensor.name, entry, std::move(shard));
  return true;
}

void LoadSink::fill_shard(const std::string& name, const StoredEntry& entry, Shard shard) {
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
    const std::size_t region = checkpoint_.regions().number_of(row_for(entry), RowPart::tensors);
    add_target(name, {region, shard_in_row(copy->offset, std::move(shard.tensor))});
    return;
  }
  if (entry.per_rank()) {
    note_mismatch(name, "per rank", "sharded");
    return;
  }
  if (entry.differing) plan_.remapped.insert(entry.number);
  add_target(name, {entry.region, std::move(shard)});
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

void LoadSink::add_target(const std::string& name, Target target) {
  TensorView& memory = target.shard.tensor;
  const auto [storage, is_new] = storages_.insert(storage_key(memory));
  if (is_new) {
    first_targets_.push_back(plan_.targets.size());
    first_names_.add(name);
    plan_.targets.push_back(std::move(target));
    return;
  }
  const Target& earlier = plan_.targets[first_targets_[storage]];
  if (earlier.region == target.region && earlier.shard.offset == target.shard.offset) return;
  std::string conflict =
      cat(first_names_[storage], " and ", name, " share their memory here but differ in the file");
  const Index& index = checkpoint_.contents().tensors;
  const auto is_whole_tensor = [&](std::size_t region) {
    return region < index.size() && memory.shape == index[region].shape;
  };
  if (is_whole_tensor(earlier.region) && is_whole_tensor(target.region)) {
    if (index[earlier.region].crc != index[target.region].crc)
      plan_.mismatches.push_back(std::move(conflict));
    return;
  }
  // The file has no checksums of these parts, so the second is read aside and compared.
  const TensorView live = std::exchange(memory, allocate_tensor(memory.dtype, memory.shape));
  plan_.checks.emplace_back([live, aside = memory, conflict] {
    if (crc_of(live) != crc_of(aside)) throw IncompatibleError(conflict);
  });
  plan_.targets.push_back(std::move(target));
}

std::optional<Value> LoadSink::find_value(const std::string& name, const StoredEntry& entry) {
  if (const Value* own = own_value(name, entry)) return *own;
  if (entry.value != nullptr) {
    if (entry.differing) plan_.remapped.insert(entry.number);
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
  const std::optional<StoredEntry> entry = ask_for(name);
  return entry ? find_value(name, *entry) : std::nullopt;
}

void LoadSink::generator(const std::string& name, bool /*per_rank*/,
                         const std::shared_ptr<Generator>& generator) {
  plan_.generators.push_back(name);
  const std::optional<StoredEntry> entry = ask_for(name);
  if (!entry) return;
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
  return found ? own_tensor(name, *found) : std::nullopt;
}

std::string LoadSink::stored_alias(const std::string& name) {
  const auto found = entries_.find(name);
  if (!found) return {};
  const StoredEntry& entry = *found;
  if (entry.is_in_index) return entry.has_aliases ? cat(entry.region) : "";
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
  return found ? own_value(name, *found) : nullptr;
}

bool LoadSink::holds(const std::string& name) {
  const auto found = entries_.find(name);
  if (!found) return false;
  const StoredEntry& entry = *found;
  return !entry.per_rank() || own_value(name, entry) != nullptr || own_tensor(name, entry);
}

std::vector<std::string> LoadSink::stored_names(const std::string& prefix) {
  std::vector<std::string> names;
  entries_.for_each(prefix, [&](std::string_view name, const StoredEntry& entry) {
    if (!entry.per_rank() || holds(std::string(name))) names.emplace_back(name);
  });
  return names;
}

void LoadSink::on_loaded(std::function<void()>&& apply) {
  plan_.changes.push_back(std::move(apply));
}

void LoadSink::note_inexact(const std::string& reason) { plan_.inexact_because.push_back(reason); }

}  // namespace relight::detail
