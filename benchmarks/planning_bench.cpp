// Runs the library's own planning of a save and a load for many ranks, which are threads here, and
// counts the I/O that it plans. No tensor has memory, and no file is touched.
#include <ctime>
#include <iostream>
#include <set>
#include <thread>

#include "base/text.hpp"
#include "bench/workload.hpp"
#include "checkpoint/write_plan.hpp"
#include "rng/process_generators.hpp"
#include "state/json.hpp"
#include "thread_group.hpp"
#include "transfer/movers.hpp"
#include "transfer/plan.hpp"

namespace {

using namespace relight;
using namespace relight::bench;
using namespace relight::detail;

constexpr std::size_t tensor_count = 1000;

struct Phantom final : Stateful {
  Phantom(const std::vector<TensorSpec>& all, const Group& ranks) : specs(all), group(ranks) {}

  void declare(const Entry& entry) override {
    // Only so that no two count as aliases.
    static std::array<char, tensor_count> addresses;
    for (std::size_t i = 0; i < specs.size(); ++i) {
      const Box box = specs[i].box_of(group.rank(), group.size());
      entry[specs[i].name].track(
          ShardedTensor{specs[i].dtype,
                        specs[i].shape,
                        {{box.offset, {&addresses.at(i), specs[i].dtype, box.extent}}}});
    }
  }

  const std::vector<TensorSpec>& specs;
  const Group& group;
};

struct Call {
  int rank;
  Range file_range;
};

struct Tally {
  std::mutex mutex;
  std::vector<Call> writes;
  std::vector<Call> reads;
  Value::Map figures;
};

double cpu_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) / 1e9);
}

/// Adds this rank's calls in place. Rank 0 adds those of all aggregators, whose windows it knows.
void add_calls(const Group& group, std::span<const Region> regions, std::span<const Piece> pieces,
               std::mutex& mutex, std::vector<Call>& calls) {
  const std::scoped_lock one_at_a_time(mutex);
  for (const Slice& slice : plan_own_slices(regions, pieces)) {
    const Piece& piece = pieces[slice.piece];
    piece.in_file(regions[piece.region])
        .for_each_run(slice.positions, [&](std::int64_t offset, std::uint64_t size) {
          const auto begin = static_cast<std::uint64_t>(offset);
          calls.push_back({group.rank(), {begin, begin + size}});
        });
  }
  if (!group.is_root()) return;
  const std::vector<Window> windows = plan_windows(regions, pieces);
  for (std::size_t i = 0; i < windows.size(); ++i) {
    for (const Range& extent : windows[i].extents())
      calls.push_back({static_cast<int>(i) % group.size(), extent});
  }
}

void simulate_rank(ThreadGroup& group, const std::vector<TensorSpec>& specs, Tally& tally) {
  const auto measure = [&](const std::string& name, const std::function<void()>& work) {
    const double seconds = cpu_seconds();
    const std::uint64_t bytes = group.traffic_bytes();
    work();
    if (!group.is_root()) return;
    tally.figures[name + "_rank_0_cpu_seconds"] = cpu_seconds() - seconds;
    tally.figures[name + "_rank_0_message_bytes"] = group.traffic_bytes() - bytes;
  };
  Phantom phantom(specs, group);
  std::shared_ptr<SavePlan> plan;
  std::vector<Region> regions;
  std::vector<Piece> pieces;
  for (const char* name : {"first_save", "next_save"}) {
    regions = std::vector<Region>();
    pieces = std::vector<Piece>();
    measure(name, [&] {
      Snapshot snapshot = Snapshot::take(State().track("state", phantom), true);
      update_plan(group, snapshot, plan);
      WritePlan write_plan(group, snapshot, *plan, {}, {{.world_size = group.size()}},
                           [](const std::function<void()>& work) { work(); });
      write_plan.route_regions(Io::direct);
      pieces = write_plan.own_pieces(/*compared=*/true, /*in_turns=*/false);
      regions = write_plan.regions().all;
    });
  }
  plan.reset();
  measure("write_plan", [&] { add_calls(group, regions, pieces, tally.mutex, tally.writes); });
  measure("load", [&] {
    for (Piece& piece : pieces) piece = {piece.region, piece.box, piece.memory};
    plan_reads(group, Io::direct, regions, pieces);
    add_calls(group, regions, pieces, tally.mutex, tally.reads);
  });
}

Value::Map summarize(std::vector<Call> calls) {
  std::ranges::sort(calls, {}, [](const Call& call) { return call.file_range.size(); });
  std::map<int, std::uint64_t> bytes_by_rank;
  std::map<std::uint64_t, std::set<int>> ranks_by_stripe;
  std::uint64_t bytes = 0;
  for (const auto& [rank, range] : calls) {
    bytes += range.size();
    bytes_by_rank[rank] += range.size();
    for (std::uint64_t stripe = range.begin >> 20; stripe << 20 < range.end; ++stripe)
      ranks_by_stripe[stripe].insert(rank);
  }
  std::uint64_t busiest = 0;
  for (const auto& [rank, own] : bytes_by_rank) busiest = std::max(busiest, own);
  std::size_t most = 0;
  std::size_t sum = 0;
  for (const auto& [stripe, ranks] : ranks_by_stripe) {
    most = std::max(most, ranks.size());
    sum += ranks.size();
  }
  return {{"calls", calls.size()},
          {"bytes", bytes},
          {"least_bytes", calls.front().file_range.size()},
          {"median_bytes", calls[calls.size() / 2].file_range.size()},
          {"busiest_rank_bytes", busiest},
          {"most_ranks_per_mib_stripe", most},
          {"mean_ranks_per_mib_stripe",
           static_cast<double>(sum) / static_cast<double>(ranks_by_stripe.size())}};
}

}  // namespace

int main(int argc, char** argv) try {
  const auto ranks = static_cast<int>(argc == 3 ? parse_integer(argv[1]).value_or(0) : 0);
  if (ranks < 1 || std::ranges::count(sharding_names, argv[2]) == 0) {
    throw std::runtime_error("usage: planning-bench RANKS rows|columns|replicated");
  }
  std::vector<TensorSpec> specs = make_workload("llama-8b", 1, argv[2]);
  specs.erase(specs.begin() + tensor_count, specs.end());

  Tally tally;
  ThreadGroup::Shared shared(ranks);
  std::vector<std::jthread> threads(static_cast<std::size_t>(ranks));
  for (int rank = 0; std::jthread& thread : threads) {
    thread = std::jthread([&, own = rank++] {
      ThreadGroup group(shared, own);
      simulate_rank(group, specs, tally);
    });
  }
  threads.clear();
  tally.figures.insert({{"ranks", ranks},
                        {"tensor_bytes", total_bytes(specs)},
                        {"writes", summarize(tally.writes)},
                        {"reads", summarize(tally.reads)}});
  std::cout << to_plain_json(tally.figures, 2) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
