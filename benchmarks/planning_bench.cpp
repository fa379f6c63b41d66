// Runs the library's own planning of a save and a load for many ranks, which are threads here, and
// counts the I/O that it plans. No tensor has memory, and no file is touched.
#include <iostream>
#include <set>

#include "base/text.hpp"
#include "checkpoint/write_plan.hpp"
#include "meter.hpp"
#include "phantom_models.hpp"
#include "state/json.hpp"
#include "transfer/movers.hpp"
#include "transfer/window_plan.hpp"

namespace {

using namespace relight;
using namespace relight::bench;
using namespace relight::detail;

constexpr int ranks_per_host = 8;

struct FileCall {
  int rank;
  Range file_range;
};

struct Traffic {
  std::vector<FileCall> calls;
  /// By round of the aggregators, the pipeline stages that send or get bytes in it.
  std::map<std::uint32_t, std::set<int>> stages;
};

struct Tally {
  std::mutex mutex;
  /// By phase, rank 0's and the most of any other rank.
  std::map<std::string, std::array<Usage, 2>> usage;
  Traffic writes;
  Traffic reads;
  double hdf5_seconds = 0;
  std::size_t tensors = 0;
  std::size_t most_own_tensors = 0;
  std::uint64_t tensor_bytes = 0;
};

class SimulatedRank {
 public:
  SimulatedRank(Group& group, Phantom& model, Tally& tally)
      : group_(group), model_(model), tally_(tally) {}

  void run() {
    note_model();
    std::shared_ptr<SavePlan> plan;
    read_meter();
    for (const bool is_first : {true, false}) {
      Snapshot snapshot = Snapshot::take(State().track("state", model_), true);
      update_plan(group_, snapshot, plan);
      WritePlan write_plan(group_, snapshot, *plan, {}, {{.world_size = group_.size()}},
                           std::bind_front(&SimulatedRank::call_hdf5, this));
      std::vector<Piece> pieces =
          write_plan.plan_pieces(Io::direct, /*compared=*/true, /*in_turns=*/false);
      plan_calls(write_plan.regions(), pieces, is_first ? nullptr : &tally_.writes);
      end_phase(is_first ? "first_save" : "next_save");
      if (is_first) continue;

      for (Region& region : write_plan.regions()) region.is_led_here = false;
      for (Piece& piece : pieces) piece = {.region = piece.region, .shard = piece.shard};
      plan_reads(group_, Io::direct, write_plan.regions(), pieces);
      plan_calls(write_plan.regions(), pieces, &tally_.reads);
      end_phase("reads");
    }
  }

 private:
  void note_model() {
    const std::scoped_lock lock(tally_.mutex);
    tally_.most_own_tensors = std::max(tally_.most_own_tensors, model_.tensors.size());
    for (const Phantom::Held& held : model_.tensors) {
      if (!held.is_first_holder) continue;
      ++tally_.tensors;
      tally_.tensor_bytes += byte_count(held.spec.dtype, held.spec.shape);
    }
  }

  void call_hdf5(const std::function<void()>& work) {
    const double start = thread_cpu_seconds();
    work();
    tally_.hdf5_seconds += thread_cpu_seconds() - start;
  }

  void end_phase(const char* name) {
    const Usage own = read_meter();
    const Unmetered unmetered;
    const std::scoped_lock lock(tally_.mutex);
    Usage& most = tally_.usage[name][group_.is_root() ? 0 : 1];
    most = {std::max(most.cpu_seconds, own.cpu_seconds),
            std::max(most.memory_bytes, own.memory_bytes), std::max(most.messages, own.messages),
            std::max(most.message_bytes, own.message_bytes)};
  }

  void plan_calls(std::span<const Region> regions, std::span<const Piece> pieces,
                  Traffic* traffic) {
    const Aggregators aggregators =
        Aggregators::by_host(group_, cat(group_.rank() / ranks_per_host));
    const WindowPlan windows(group_, aggregators, regions, pieces);
    const std::vector<Slice> slices = plan_own_slices(regions, pieces);
    if (traffic == nullptr) return;

    const Unmetered unmetered;
    const std::scoped_lock lock(tally_.mutex);
    for (const Slice& slice : slices) {
      const Piece& piece = pieces[slice.piece];
      piece.in_file(regions[piece.region])
          .for_each_run(slice.positions, [&](std::int64_t offset, std::uint64_t size) {
            const auto begin = static_cast<std::uint64_t>(offset);
            traffic->calls.push_back({group_.rank(), {begin, begin + size}});
          });
    }
    for (const Window& window : windows.windows()) {
      for (const Range& extent : window.extents())
        traffic->calls.push_back({group_.rank(), extent});
    }
    for (std::uint32_t round = 0; round < windows.rounds(); ++round) {
      if (!windows.errands_in(round).empty()) traffic->stages[round].insert(model_.stage);
    }
  }

  Group& group_;
  Phantom& model_;
  Tally& tally_;
};

/// Only a call's first and last stripe can have other ranks too.
std::size_t most_ranks_per_stripe(std::span<const FileCall> calls) {
  std::vector<std::pair<std::uint64_t, int>> visits;
  for (const auto& [rank, range] : calls)
    visits.insert(visits.end(), {{range.begin >> 20, rank}, {(range.end - 1) >> 20, rank}});
  std::ranges::sort(visits);
  visits.erase(std::ranges::unique(visits).begin(), visits.end());
  std::size_t most = 0;
  for (std::size_t i = 0, first = 0; i < visits.size(); ++i) {
    if (visits[i].first != visits[first].first) first = i;
    most = std::max(most, i - first + 1);
  }
  return most;
}

Value::Map summarize(Traffic& traffic) {
  std::vector<FileCall>& calls = traffic.calls;
  std::ranges::sort(calls, {}, [](const FileCall& call) { return call.file_range.size(); });
  std::map<int, std::uint64_t> bytes_by_rank;
  std::uint64_t bytes = 0;
  std::uint64_t busiest = 0;
  for (const auto& [rank, range] : calls) {
    bytes += range.size();
    busiest = std::max(busiest, bytes_by_rank[rank] += range.size());
  }
  std::size_t fewest_stages = SIZE_MAX;
  for (const auto& [round, stages] : traffic.stages)
    fewest_stages = std::min(fewest_stages, stages.size());
  return {{"calls", calls.size()},
          {"bytes", bytes},
          {"median_bytes", calls[calls.size() / 2].file_range.size()},
          {"busiest_rank_bytes", busiest},
          {"most_ranks_per_mib_stripe", most_ranks_per_stripe(calls)},
          {"rounds", traffic.stages.size()},
          {"fewest_stages_in_a_round", fewest_stages}};
}

Value::Map summarize(const Usage& usage) {
  return {{"cpu_seconds", usage.cpu_seconds},
          {"memory_bytes", usage.memory_bytes},
          {"messages", usage.messages},
          {"message_bytes", usage.message_bytes}};
}

}  // namespace

int main(int argc, char** argv) try {
  const auto ranks = static_cast<int>(argc == 3 ? parse_integer(argv[1]).value_or(0) : 0);
  const std::string layout = argc == 3 ? argv[2] : "";
  const bool has_experts = layout == "experts" && ranks % least_expert_ranks == 0;
  if (ranks < 1 || (!has_experts && std::ranges::count(sharding_names, layout) == 0)) {
    throw std::runtime_error(cat("usage: planning-bench RANKS rows|columns|replicated|experts\n",
                                 "With experts, RANKS is a multiple of ", least_expert_ranks, "."));
  }

  Tally tally;
  on_thread_ranks(ranks, [&](ThreadGroup::Shared& shared, int rank) {
    std::optional<Phantom> model;
    {
      const Unmetered unmetered;
      model = has_experts ? expert_model(rank, ranks) : dense_model(layout, rank, ranks);
    }
    MeteredGroup group(shared, rank);
    SimulatedRank(group, *model, tally).run();
  });

  Value::Map phases;
  for (const auto& [name, usage] : tally.usage)
    phases[name] = Value::Map{{"rank_0", summarize(usage[0])}, {"others", summarize(usage[1])}};
  const Value::Map figures = {{"ranks", ranks},
                              {"tensors", tally.tensors},
                              {"most_tensors_of_a_rank", tally.most_own_tensors},
                              {"tensor_bytes", tally.tensor_bytes},
                              {"planning", phases},
                              {"rank_0_cpu_seconds_in_hdf5", tally.hdf5_seconds},
                              {"writes", summarize(tally.writes)},
                              {"reads", summarize(tally.reads)}};
  std::cout << to_plain_json(figures, 2) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
