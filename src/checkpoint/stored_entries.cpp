#include "checkpoint/stored_entries.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>

#include "base/text.hpp"
#include "comm/agreement.hpp"
#include "state/box.hpp"
#include "state/declared.hpp"
#include "state/names.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// The longest rule that matches whole parts of the name applies.
std::string renamed(const std::string& name, const std::map<std::string, std::string>& renames) {
  for (const auto& [from, to] : std::views::reverse(renames)) {
    if (!name.starts_with(from)) continue;
    const std::string rest = name.substr(from.size());
    if (rest.empty() || rest.front() == '/' || (rest.front() == '.' && key_part(from))) {
      // `model` to `net/backbone`, or the reverse: there is one slash, before the first key part.
      const std::string separator = key_part(to) ? "." : "/";
      return rest.empty() ? to : to + separator + rest.substr(1);
    }
  }
  return name;
}

}  // namespace

bool is_chosen(const LoadOptions& options, std::string_view name) {
  const auto matches = [&](const std::string& only) { return escape(only) == tracked_part(name); };
  // Weights that are loaded alone must still be brought up from their module's version, and
  // fit their base.
  const bool is_base =
      is_record(name) && (name.ends_with(".$base") || name.ends_with(".$base_layouts"));
  return options.only.empty() || tracked_part(name) == record::versions || is_base ||
         std::ranges::any_of(options.only, matches);
}

StoredEntries list_entries(const Contents& contents, const LoadOptions& options,
                           Exclusions& exclusions) {
  using NameViews = std::set<std::string_view>;
  const NameViews generators(contents.entries.generators.begin(),
                             contents.entries.generators.end());
  const NameViews differing(contents.entries.differing.begin(), contents.entries.differing.end());
  StoredEntries entries;
  const auto add = [&](const std::string& name_in_file, StoredEntry entry) {
    const std::string name = renamed(name_in_file, options.renames);
    if (!is_chosen(options, name) || exclusions.leave_out(name)) return;
    entry.number = entries.size();
    entry.name_in_file = name_in_file;
    entry.is_generator = generators.contains(name_in_file);
    entry.differing = differing.contains(name_in_file);
    if (const auto [other, is_new] = entries.emplace(name, std::move(entry)); !is_new) {
      throw UsageError(cat("after the renames, both ", other->second.name_in_file, " and ",
                           name_in_file, " are called ", printable(name)));
    }
  };

  std::unordered_map<std::uint64_t, std::size_t> region_at;
  std::vector<bool> is_shared(contents.tensors.size());
  for (std::size_t i = 0; i < contents.tensors.size(); ++i) {
    const IndexRow& row = contents.tensors[i];
    const bool empty = element_count(row.shape) == 0;
    const std::size_t region = empty ? i : region_at.emplace(row.offset, i).first->second;
    if (region != i) is_shared[region] = true;
    add(row.name, {.tensor = &row, .region = region});
  }
  for (auto& [name, entry] : entries) entry.has_aliases = is_shared[entry.region];
  for (const auto& [name, value] : contents.values) add(name, {.value = &value});
  for (const std::string& name : contents.entries.per_rank) add(name, {});
  return entries;
}

namespace {

struct RemapJob {
  std::string name;
  const StoredEntry* entry;
  const Tracked* tracked;
  std::vector<RankEntry> saved{};
};

std::vector<RemapJob> list_jobs(const StoredEntries& entries, std::span<const Tracked> tracked) {
  std::vector<RemapJob> jobs;
  for (const Tracked& object : tracked) {
    if (!object.options.remap) continue;
    const std::string tracked_name = escape(object.name);
    for (const auto& [name, entry] : entries) {
      if (entry.per_rank() && !entry.is_generator && tracked_part(name) == tracked_name) {
        jobs.push_back({name, &entry, &object});
      }
    }
  }
  return jobs;
}

/// What a rank saved under a name. A tensor gets memory, and a piece that will fill it.
RankEntry prepare_saved(const RankDocument& document, const std::string& name, std::size_t region,
                        std::vector<Piece>& pieces) {
  if (const auto value = document.values.find(name); value != document.values.end()) {
    return value->second;
  }
  const auto found = document.tensors.find(name);
  if (found == document.tensors.end()) return {};
  const RankTensor& stored = found->second;
  TensorView tensor = allocate_tensor(stored.dtype, stored.shape);
  if (element_count(tensor.shape) > 0)
    pieces.push_back(piece_in_row(region, stored.offset, tensor));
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

  std::vector<Piece> pieces;
  on_all(group, [&] {
    for (RemapJob& job : jobs) {
      for (const auto& [rank, document] : documents) {
        job.saved.push_back(prepare_saved(document, job.entry->name_in_file,
                                          checkpoint.regions().of_rank_tensors(rank), pieces));
      }
    }
  });
  checkpoint.read(std::move(pieces));

  OwnEntries result{std::move(documents)};
  on_all(group, [&] {
    for (RemapJob& job : jobs) result.remapped[job.name] = run_job(job, group);
  });
  return result;
}

}  // namespace relight::detail
