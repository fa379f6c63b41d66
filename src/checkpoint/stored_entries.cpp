#include "checkpoint/stored_entries.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "base/text.hpp"
#include "comm/agreement.hpp"
#include "state/box.hpp"
#include "state/declared.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// The longest rule that matches whole parts of the name applies, if any does.
std::optional<std::string> renamed(std::string_view name,
                                   const std::map<std::string, std::string>& renames) {
  for (const auto& [from, to] : std::views::reverse(renames)) {
    if (!name.starts_with(from)) continue;
    const std::string rest(name.substr(from.size()));
    if (rest.empty() || rest.front() == '/' || (rest.front() == '.' && key_part(from))) {
      // `model` to `net/backbone`, or the reverse: there is one slash, before the first key part.
      const std::string separator = key_part(to) ? "." : "/";
      return rest.empty() ? to : to + separator + rest.substr(1);
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_chosen(const LoadOptions& options, std::string_view name) {
  if (options.only.empty()) return true;
  const auto matches = [&](const std::string& only) { return escape(only) == tracked_part(name); };
  // Weights that are loaded alone must still be brought up from their module's version, and
  // fit their base.
  const bool is_base =
      is_record(name) && (name.ends_with(".$base") || name.ends_with(".$base_layouts"));
  return tracked_part(name) == record::versions || is_base ||
         std::ranges::any_of(options.only, matches);
}

StoredEntries::StoredEntries(const Contents& contents, const LoadOptions& options,
                             Exclusions& exclusions)
    : index_(contents.tensors), differs_(index_.size()), keeps_name_(index_.size()) {
  using NameViews = std::set<std::string_view>;
  const NameViews generators(contents.entries.generators.begin(),
                             contents.entries.generators.end());
  const NameViews differing(contents.entries.differing.begin(), contents.entries.differing.end());
  const auto add = [&](StoredEntry entry) {
    const std::optional<std::string> new_name = renamed(entry.name_in_file, options.renames);
    const std::string_view name = new_name ? *new_name : entry.name_in_file;
    if (!is_chosen(options, name) || exclusions.leave_out(name)) return;
    entry.is_generator = generators.contains(entry.name_in_file);
    entry.differing = differing.contains(entry.name_in_file);
    if (const auto other = options.renames.empty() ? std::nullopt : find(name)) {
      throw UsageError(cat("after the renames, both ", other->name_in_file, " and ",
                           entry.name_in_file, " are called ", printable(name)));
    }
    if (entry.is_in_index && !new_name) {
      keeps_name_[entry.number] = true;
      differs_[entry.number] = entry.differing;
      order_.push_back(static_cast<std::uint32_t>(entry.number));
    } else {
      others_.emplace(name, entry);
    }
  };

  find_aliases();
  order_.reserve(index_.size());
  std::size_t number = 0;
  while (number < index_.size()) add(tensor_entry(number++));
  for (const auto& [name, value] : contents.values) add({number++, name, false, &value});
  for (const std::string& name : contents.entries.per_rank) add({number++, name});
  const auto name_of_row = [&](std::uint32_t row) { return index_[row].name; };
  if (!std::ranges::is_sorted(order_, {}, name_of_row)) std::ranges::sort(order_, {}, name_of_row);
}

void StoredEntries::find_aliases() {
  regions_.resize(index_.size());
  has_aliases_.resize(index_.size());
  std::iota(regions_.begin(), regions_.end(), 0);
  std::vector<std::uint32_t> by_offset = regions_;
  std::erase_if(by_offset,
                [&](std::uint32_t row) { return element_count(index_[row].shape) == 0; });
  std::ranges::stable_sort(by_offset, {}, [&](std::uint32_t row) { return index_[row].offset; });
  for (std::size_t i = 1; i < by_offset.size(); ++i) {
    if (index_[by_offset[i]].offset != index_[by_offset[i - 1]].offset) continue;
    regions_[by_offset[i]] = regions_[by_offset[i - 1]];
    has_aliases_[regions_[by_offset[i]]] = true;
  }
}

StoredEntry StoredEntries::tensor_entry(std::size_t row) const {
  return {.number = row,
          .name_in_file = index_[row].name,
          .is_in_index = true,
          .region = regions_[row],
          .has_aliases = has_aliases_[regions_[row]],
          .differing = differs_[row]};
}

std::optional<StoredEntry> StoredEntries::find(std::string_view name) const {
  if (const auto row = index_.find(name); row && keeps_name_[*row]) return tensor_entry(*row);
  const auto found = others_.find(name);
  return found == others_.end() ? std::nullopt : std::optional(found->second);
}

void StoredEntries::for_each(std::string_view prefix, const Visitor& visit) const {
  const auto name_of_row = [&](std::uint32_t row) { return index_[row].name; };
  auto row = std::ranges::lower_bound(order_, prefix, {}, name_of_row);
  for (auto other = others_.lower_bound(prefix);;) {
    const bool has_row = row != order_.end() && name_of_row(*row).starts_with(prefix);
    const bool has_other = other != others_.end() && other->first.starts_with(prefix);
    if (has_row && (!has_other || name_of_row(*row) < other->first)) {
      visit(name_of_row(*row), tensor_entry(*row));
      ++row;
    } else if (has_other) {
      visit(other->first, other->second);
      ++other;
    } else {
      return;
    }
  }
}

namespace {

struct RemapJob {
  std::string name;
  std::string_view name_in_file;
  const Tracked* tracked;
  std::vector<RankEntry> saved{};
};

std::vector<RemapJob> list_jobs(const StoredEntries& entries, std::span<const Tracked> tracked) {
  std::vector<RemapJob> jobs;
  for (const Tracked& object : tracked) {
    if (!object.options.remap) continue;
    const std::string tracked_name = escape(object.name);
    entries.for_each(tracked_name, [&](std::string_view name, const StoredEntry& entry) {
      if (entry.per_rank() && !entry.is_generator && tracked_part(name) == tracked_name)
        jobs.push_back({std::string(name), entry.name_in_file, &object});
    });
  }
  return jobs;
}

/// What a rank saved under a name. A tensor gets memory, which becomes a target.
RankEntry prepare_saved(const RankDocument& document, std::string_view name, std::size_t region,
                        Targets& targets) {
  if (const auto value = document.values.find(name); value != document.values.end()) {
    return value->second;
  }
  const auto found = document.tensors.find(name);
  if (found == document.tensors.end()) return {};
  const RankTensor& stored = found->second;
  TensorView tensor = allocate_tensor(stored.dtype, stored.shape);
  if (element_count(tensor.shape) > 0)
    targets.push_back({region, shard_in_row(stored.offset, tensor)});
  return tensor;
}

RankEntry run_job(RemapJob& job, const Group& group) {
  try {
    const Remap remap{unescape(key_part(job.name).value_or("")), std::move(job.saved), group.rank(),
                      group.size()};
    RankEntry result = job.tracked->options.remap(remap);
    if (auto* tensor = std::get_if<TensorView>(&result)) {
      // It may be a view of the saved tensors that does not own them.
      tensor->owner =
          std::make_shared<std::pair<std::shared_ptr<void>, Remap>>(tensor->owner, remap);
      *tensor = checked(*tensor);
    }
    return result;
  } catch (...) {
    rethrow_with("remapping " + job.name);
  }
}

}  // namespace

OwnEntries OwnEntries::read(Group& group, OpenCheckpoint& checkpoint, const StoredEntries& entries,
                            std::span<const Tracked> tracked, Match world) {
  const std::size_t saved_ranks = checkpoint.contents().rows.size();
  const auto self = static_cast<std::size_t>(group.rank());
  if (std::cmp_equal(saved_ranks, group.size())) return {checkpoint.read_documents({self})};
  if (world == Match::strict) return {checkpoint.read_documents({0}), /*may_use_own=*/false};

  std::vector<RemapJob> jobs = list_jobs(entries, tracked);
  std::set<std::size_t> wanted = {0, self < saved_ranks ? self : 0};
  const bool wants_all = !jobs.empty() || std::ranges::any_of(tracked, &Tracked::reads_all_ranks);
  for (std::size_t rank = 0; rank < saved_ranks && wants_all; ++rank) wanted.insert(rank);
  RankDocuments documents = checkpoint.read_documents(wanted);

  Targets targets;
  on_all(group, [&] {
    for (RemapJob& job : jobs) {
      for (const auto& [rank, document] : documents) {
        job.saved.push_back(prepare_saved(document, job.name_in_file,
                                          checkpoint.regions().number_of(rank, RowPart::tensors),
                                          targets));
      }
    }
  });
  checkpoint.read(targets);

  OwnEntries result{std::move(documents)};
  on_all(group, [&] {
    for (RemapJob& job : jobs) result.remapped[job.name] = run_job(job, group);
  });
  return result;
}

}  // namespace relight::detail
