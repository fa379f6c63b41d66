// More ranks than one step of an exchange serves. They are threads.
#include <deque>
#include <numeric>

#include "../benchmarks/thread_group.hpp"
#include "base/text.hpp"
#include "support/helpers.hpp"
#include "transfer/window_plan.hpp"

namespace relight::testing {
namespace {

using bench::on_thread_ranks;
using bench::ThreadGroup;
using detail::cat;

class ManyRanks : public ::testing::TestWithParam<int> {
 protected:
  void on_all_ranks(const std::function<void(detail::Group&)>& work) const {
    on_thread_ranks(rank_count, [&](ThreadGroup::Shared& shared, int rank) {
      ThreadGroup group(shared, rank);
      work(group);
    });
  }

  int rank_count = GetParam();
};
INSTANTIATE_TEST_SUITE_P(, ManyRanks, ::testing::Values(2, 32, 33, 100, 1025));

TEST_P(ManyRanks, GetJustTheirParcelsInOrderOfSender) {
  // All write to rank 1, rank 0 writes to all, and each to a few more.
  const auto text = [](int from, int to) {
    const bool is_sent = to == 1 || from == 0 || ((from * 7) + (to * to)) % 29 == 0;
    return is_sent ? cat(from, " to ", to) : "";
  };
  on_all_ranks([&](detail::Group& group) {
    std::deque<std::string> texts;
    std::vector<detail::Parcel> outgoing;
    Names expected;
    for (int peer = 0; peer < rank_count; ++peer) {
      outgoing.push_back({peer, texts.emplace_back(text(group.rank(), peer))});
      if (!text(peer, group.rank()).empty())
        expected.push_back(cat(peer, ": ", text(peer, group.rank())));
    }
    detail::Buffer storage;
    Names received;
    for (const auto& [peer, bytes] : group.exchange(outgoing, storage))
      received.push_back(cat(peer, ": ", bytes));
    EXPECT_EQ(received, expected);
  });
}

TEST_P(ManyRanks, AreGatheredAndSummedInOrder) {
  const auto text = [](int rank) { return rank % 3 == 0 ? "" : cat(rank, ','); };
  Names texts;
  for (int rank = 0; rank < rank_count; ++rank) texts.push_back(text(rank));
  const std::string joined = std::accumulate(texts.begin(), texts.end(), std::string());
  on_all_ranks([&](detail::Group& group) {
    EXPECT_EQ(group.gather(text(group.rank())), group.is_root() ? texts : Names());
    EXPECT_EQ(group.collect(text(group.rank())), group.is_root() ? joined : "");
    const auto rank = static_cast<std::uint64_t>(group.rank());
    std::array<std::uint64_t, 2> numbers = {1, rank};
    group.sum_before(numbers);
    EXPECT_THAT(numbers, ElementsAre(rank, rank * (rank - 1) / 2));
  });
}

TEST_P(ManyRanks, HaveFourAggregatorsOnEachHostAndSpreadThemFirst) {
  constexpr int host_count = 5;
  std::vector<int> expected(static_cast<std::size_t>(std::min(rank_count, 4 * host_count)));
  std::iota(expected.begin(), expected.end(), 0);
  std::vector<int> in_blocks;
  for (int place = 0; place < 4; ++place) {
    for (int rank = place; rank < rank_count; rank += 6) in_blocks.push_back(rank);
  }
  on_all_ranks([&](detail::Group& group) {
    EXPECT_EQ(detail::Aggregators::by_host(group, cat(group.rank() % host_count)).ranks, expected);
    EXPECT_EQ(detail::Aggregators::by_host(group, cat(group.rank() / 6)).ranks, in_blocks);
  });
}

/// Each stage has a matrix of its own, which its ranks cut along `split`. All have the last one.
struct Pipeline {
  static constexpr std::int64_t side = 1200;
  static constexpr int stages = 3;

  static std::int32_t element(int stage, std::int64_t row, std::int64_t column) {
    return static_cast<std::int32_t>((((stage * side) + row) * side) + column);
  }

  Pipeline(int rank, int ranks, std::size_t split) {
    const int stage = rank % stages;
    const int slices = (ranks - stage + stages - 1) / stages;
    Shape offset = {0, 0};
    Shape extent = {side, side};
    offset[split] = side * (rank / stages) / slices;
    extent[split] = (side * ((rank / stages) + 1) / slices) - offset[split];
    for (std::int64_t row = 0; row < extent[0]; ++row) {
      for (std::int64_t column = 0; column < extent[1]; ++column)
        own.push_back(element(stage, offset[0] + row, offset[1] + column));
    }
    std::iota(common.begin(), common.end(), 7);
    state.track(cat("stage", stage), view(own, extent),
                {.placement = Placement::sharded({side, side}, offset)});
    state.track("common", view(common));
  }

  std::vector<std::int32_t> own;
  std::vector<std::int32_t> common = std::vector<std::int32_t>(1000);
  State state;
};

using ManyStages = SoloTest;

TEST_F(ManyStages, LoadOnOtherRanksInAnotherCut) {
  const auto as_job = [](int ranks, const std::function<void(const Communicator&)>& work) {
    on_thread_ranks(ranks, [&](ThreadGroup::Shared& shared, int rank) {
      work(detail::Group::communicator(
          rank, ranks, [&, rank] { return std::make_unique<ThreadGroup>(shared, rank); }));
    });
  };
  for (const std::size_t split : {0U, 1U}) {
    as_job(70, [&](const Communicator& comm) {
      const Pipeline model(comm.rank(), comm.size(), split);
      for (int again = 0; again < 2; ++again)
        EXPECT_THAT(save(comm, path, model.state).differing, IsEmpty());
    });
    as_job(41, [&](const Communicator& comm) {
      Pipeline model(comm.rank(), comm.size(), 1 - split);
      const std::vector<std::int32_t> expected = model.own;
      std::ranges::fill(model.own, -1);
      std::ranges::fill(model.common, -1);
      load(comm, path, model.state, {.only = {"stage0", "stage1", "stage2", "common"}});
      EXPECT_TRUE(model.own == expected);
      EXPECT_EQ(model.common.back(), 1006);
    });
  }
}

}  // namespace
}  // namespace relight::testing
