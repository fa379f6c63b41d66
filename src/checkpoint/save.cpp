#include "checkpoint/save.hpp"

#include <array>

#include "base/log.hpp"
#include "base/text.hpp"
#include "checkpoint/replicas.hpp"
#include "comm/agreement.hpp"
#include "comm/bits.hpp"
#include "comm/shuffle.hpp"
#include "rng/process_generators.hpp"
#include "state/names.hpp"
#include "transfer/movers.hpp"
#include "transfer/settings.hpp"

namespace relight::detail {

Snapshot take_snapshot(Group& group, const State& state, bool compare_replicas, SaveCache& cache) {
  Snapshot snapshot;
  on_all(group, [&] { snapshot = Snapshot::take(state, compare_replicas); });
  const auto is_news = [&](const std::string& gap) { return !cache.told_gaps.contains(gap); };
  if (!group.any(std::ranges::any_of(snapshot.gaps, is_news))) return snapshot;
  for (const std::string& gap : union_of(group, snapshot.gaps)) {
    if (cache.told_gaps.insert(gap).second && group.is_root())
      log_warning("a resume will not be exact: " + gap);
  }
  return snapshot;
}

Save::Save(Group& group, std::filesystem::path path, const State& state, SaveCache& cache,
           SaveOptions options, SaveExtras extras, bool in_background, const Stopwatch& since_call)
    : stopwatch_(since_call),
      path_(std::move(path)),
      options_(std::move(options)),
      extras_(std::move(extras)),
      in_background_(in_background) {
  report_.path = path_;
  report_.step = options_.step;
  phase("describe", [&] { describe(group, state, cache); });
}

void Save::phase(const char* name, const std::function<void()>& work) {
  const Stopwatch clock;
  work();
  report_.phase_seconds[name] += clock.seconds();
}

void Save::describe(Group& group, const State& state, SaveCache& cache) {
  settle_io_options(group, options_.io, options_.tuning, in_background_ || extras_.like_background);
  on_all(group, [&] {
    check_file_path(path_);
    // The job may change its working directory meanwhile.
    if (in_background_) path_ = std::filesystem::absolute(path_);
    require_no_random_scope();
    destination_ = extras_.elsewhere ? extras_.elsewhere()
                                     : file_destination(path_, options_, group.is_root(),
                                                        cache.warned_of_preallocation);
  });
  snapshot_ = take_snapshot(group, state, options_.compare_replicas, cache);
  Packer arguments;
  arguments.put(report_.path.native()).put(options_.io).put(options_.step);
  arguments.put(options_.compare_replicas).put(in_background_);
  require_same(group, arguments.bytes(), "path, step and options to a save");

  plan_is_new_ = update_plan(group, snapshot_, cache.plan);
  plan_ = cache.plan;
}

bool Save::may_read(std::size_t tensor, std::size_t shard) const {
  return options_.compare_replicas || snapshot_.tensors[tensor].per_rank ||
         plan_->holding_of(tensor, shard).holder == 0;
}

bool Save::expects_to_write(std::size_t tensor, std::size_t shard) const {
  if (!options_.compare_replicas || snapshot_.tensors[tensor].per_rank)
    return may_read(tensor, shard);
  const NameSet& differing =
      differing_on_devices_ ? *differing_on_devices_ : plan_->known_to_differ;
  return differing.contains(snapshot_.tensors[tensor].name) ||
         plan_->own_tensors[tensor].has_turn(plan_->holding_of(tensor, shard));
}

void Save::compare_on_devices(Group& group) {
  if (differing_on_devices_ || !options_.compare_replicas) return;
  phase("compare", [&] { differing_on_devices_ = differing_on_devices(group, snapshot_, *plan_); });
}

NameSet Save::compare_replicas(Group& group) {
  NameSet differing = differing_on_hosts(group, snapshot_, *plan_, options_.compare_replicas);
  differing.merge(differing_on_devices_.value_or(NameSet()));
  std::ranges::remove_copy_if(differing, std::back_inserter(report_.differing), is_reserved);
  std::vector<std::string> news;
  for (const std::string& name : differing) {
    if (plan_->known_to_differ.insert(name).second && !is_reserved(name)) news.push_back(name);
  }
  if (!news.empty() && group.is_root()) {
    log_warning("these replicated entries differ between ranks, so each rank's copy is stored: " +
                list_some(news));
  }
  return differing;
}

void Save::arrange(Group& group, const Hdf5Thread& hdf5_thread) {
  compare_on_devices(group);
  NameSet differing;
  phase("compare", [&] { differing = compare_replicas(group); });
  phase("arrange", [&] {
    const Summary summary{options_.step, group.size(), true, unix_time(), extras_.run_summary};
    const WritePlan::Metadata metadata{
        summary, extras_.config, extras_.provenance,
        options_.tuning.alignment_bytes.value_or(default_alignment_bytes)};
    write_plan_ = std::make_unique<WritePlan>(group, snapshot_, *plan_, std::move(differing),
                                              metadata, hdf5_thread);
  });
  report_.file_bytes = write_plan_->file_bytes();
}

void Save::open(Group& group) {
  phase("create", [&] {
    file_ = &destination_->open(group, *write_plan_);
    report_.io = file_->io();
    pieces_ = write_plan_->plan_pieces(file_->routed_like(), options_.compare_replicas,
                                       /*in_turns=*/in_background_);
  });
}

void Save::write(std::span<const Region> regions) {
  phase("write", [&] {
    const std::vector<RegionSum> sums = write_regions(*file_, regions, pieces_);
    write_plan_->note(sums);
    // The ranks' own tensors count as one, so that the counts do not depend on the world size.
    const auto rows = std::ranges::lower_bound(sums, plan_->tensor_count, {}, &RegionSum::region);
    const auto count = [&](std::uint64_t kind) {
      const auto has = [&](const RegionSum& sum) { return (sum.specials & kind) != 0; };
      return static_cast<std::uint64_t>(std::count_if(sums.begin(), rows, has) +
                                        (std::any_of(rows, sums.end(), has) ? 1 : 0));
    };
    std::array counts = {count(special::nan), count(special::infinity)};
    file_->group().all_reduce(counts, Group::Reduction::max);
    non_finite_.nan += static_cast<std::int64_t>(counts[0]);
    non_finite_.infinite += static_cast<std::int64_t>(counts[1]);
    report_.finite = !non_finite_.any();
  });
}

void Save::write_first(const std::function<bool(const Piece&)>& is_urgent) {
  const std::span<Region> unwritten = write_plan_->regions();
  Bits urgent(plan_->tensor_count + (2 * static_cast<std::size_t>(file_->group().size())));
  for (const Piece& piece : pieces_) {
    if (is_urgent(piece)) urgent.insert(unwritten[piece.region].number);
  }
  urgent.unite(file_->group());
  std::vector<Region> first(unwritten.begin(), unwritten.end());
  for (std::size_t i = 0; i < first.size(); ++i)
    (urgent.contains(first[i].number) ? unwritten[i] : first[i]).route = Route::none;
  write(first);
}

void Save::write_rest() {
  write(write_plan_->regions());
  destination_->complete(std::bind_front(&Save::phase, this));
}

SaveReport Save::commit(Group& group) {
  const Stopwatch clock;
  destination_->commit(
      {.write_seal = [&](const File& file) { write_plan_->finish(file, non_finite_); },
       .before =
           [&] {
             if (extras_.before_commit) extras_.before_commit(non_finite_);
           },
       .after =
           [&] {
             report_.phase_seconds["commit"] = clock.seconds();
             report_.seconds = stopwatch_.seconds();
             if (extras_.after_commit) extras_.after_commit(report_);
           }});
  if (!group.is_root()) report_.seconds = stopwatch_.seconds();
  report_.stall_seconds = report_.seconds;
  return report_;
}

void check_file_path(const std::filesystem::path& path) {
  if (!path.has_filename() || path.native().find('\0') != std::string::npos) {
    throw UsageError(cat(quote(path), " is not the name of a file"));
  }
}

}  // namespace relight::detail
