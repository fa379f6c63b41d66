// The sampler's mixtures, against plain counting, and its short last batch.
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "support/job.hpp"

namespace relight::testing {
namespace {

using Indices = std::vector<std::size_t>;

class Mixtures : public RunTest {
 protected:
  [[nodiscard]] Sampler mixing(const std::vector<Source>& sources, std::size_t batch = 1) const {
    return {solo, {.global_batch = batch, .seed = 3, .sources = sources}};
  }

  /// The indices within each source, of the next batches.
  static std::vector<Indices> draw(Sampler& sampler, int batches) {
    std::vector<Indices> drawn(sampler.options().sources.size());
    for (int i = 0; i < batches; ++i) {
      for (const std::size_t index : sampler.next()) {
        const Sampler::Sample sample = sampler.locate(index);
        drawn[sample.source].push_back(sample.index);
      }
    }
    return drawn;
  }

  static bool is_all_of(std::span<const std::size_t> indices, std::size_t first) {
    Indices all(indices.size());
    std::iota(all.begin(), all.end(), first);
    return std::ranges::is_permutation(indices, all);
  }

  LoadReport move(Sampler& from, Sampler& to, Settings settings = Settings::saved) {
    std::filesystem::create_directories(directory);
    save(solo, directory / "sampler.h5", State().track("sampler", from));
    return load(solo, directory / "sampler.h5", State().track("sampler", to),
                {.settings = settings});
  }
};

TEST_F(Mixtures, EachSourceHasItsShareAfterAnyNumberOfSamples) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 dice(seed);
    std::vector<Source> sources(1 + (dice() % (seed % 10 == 0 ? 300 : 12)));
    double total = 0;
    for (Source& source : sources) {
      const double weight = std::pow(static_cast<double>(dice() % 100), seed % 5);
      source = {1 + (dice() % 50), total == 0 ? weight + 1 : weight};
      total += source.weight;
    }
    Sampler sampler = mixing(sources);
    std::vector<double> counts(sources.size());
    double worst = 0;
    for (int drawn = 1; drawn <= 2000; ++drawn) {
      const std::size_t source = sampler.locate(sampler.next().at(0)).source;
      ASSERT_GT(sources[source].weight, 0);
      ++counts[source];
      for (std::size_t i = 0; i < sources.size(); ++i)
        worst = std::max(worst, std::abs(counts[i] - (drawn * sources[i].weight / total)));
    }
    EXPECT_LT(worst, 3) << "seed " << seed;
  }
}

TEST_F(Mixtures, EachSourceGoesThroughEpochsOfItsOwn) {
  Sampler sampler = mixing({{20, 3}, {100, 1}}, 8);
  const std::vector<Indices> drawn = draw(sampler, 50);
  ASSERT_EQ(drawn[0].size(), 300);
  EXPECT_TRUE(is_all_of(drawn[1], 0));
  std::set<Indices> orders;
  for (std::size_t first = 0; first < 300; first += 20) {
    const auto epoch = std::span(drawn[0]).subspan(first, 20);
    EXPECT_TRUE(is_all_of(epoch, 0));
    orders.emplace(epoch.begin(), epoch.end());
  }
  EXPECT_EQ(orders.size(), 15);
  EXPECT_EQ(sampler.position().epoch, 0);
}

TEST_F(Mixtures, AResumeGoesStraightToSampleTenBillion) {
  constexpr std::size_t many = 10'000'000'000;
  const std::vector<Source> sources = {{many, 0.7}, {many / 3, 0.2}, {5, 0.1}};
  Sampler far = mixing(sources, many - 10);
  far.skip();
  Sampler before = mixing(sources, 10);
  move(far, before);
  before.next();
  Sampler resumed = mixing(sources, 10);
  EXPECT_TRUE(move(before, resumed).exact());
  EXPECT_EQ(resumed.position().samples, many);
  const std::vector<Indices> drawn = draw(resumed, 100);
  EXPECT_EQ(drawn, draw(before, 100));
  EXPECT_EQ(drawn[0].size(), 700);
  EXPECT_TRUE(is_all_of(std::span(drawn[2]).first(5), 0));
}

TEST_F(Mixtures, OtherWeightsAreSetBackUnlessTheyAreAskedFor) {
  Sampler saved = mixing({{50, 1}, {50, 1}}, 4);
  const std::vector<Indices> first = draw(saved, 5);
  Sampler scaled = mixing({{50, 0.1}, {50, 0.1}}, 4);
  EXPECT_THAT(move(saved, scaled).overwritten_settings, IsEmpty());

  Sampler set_back = mixing({{50, 3}, {50, 1}}, 4);
  EXPECT_THAT(move(saved, set_back).overwritten_settings,
              ElementsAre("sampler.weights.0 was 1 and is now 3"));
  EXPECT_EQ(draw(set_back, 9), draw(scaled, 9));

  Sampler changed = mixing({{50, 4}, {50, 1}}, 5);
  EXPECT_THAT(move(saved, changed, Settings::new_ones).inexact_because,
              Contains(HasSubstr("source 0 gave 50% of the samples, and gives 80%")));
  std::vector<Indices> later = draw(changed, 10);
  later[0].insert(later[0].end(), first[0].begin(), first[0].end());
  EXPECT_EQ(later[0].size(), 50);
  EXPECT_TRUE(is_all_of(later[0], 0));
  EXPECT_EQ(later[1].size(), 10);
}

TEST_F(Mixtures, SourcesGrowAndJoinWithoutARepeat) {
  Sampler saved = mixing({{30, 1}}, 2);
  Indices seen = draw(saved, 5)[0];
  Sampler grown = mixing({{40, 1}, {7, 1}}, 2);
  EXPECT_THAT(message_of<IncompatibleError>([&] { move(saved, grown); }),
              AllOf(HasSubstr("settings = new"), HasSubstr("source 1 is new")));
  EXPECT_THAT(move(saved, grown, Settings::new_ones).inexact_because,
              Contains(HasSubstr("takes the new ones after the 20 that are left")));
  const std::vector<Indices> second = draw(grown, 25);
  EXPECT_TRUE(is_all_of(std::span(second[1]).first(7), 0));

  Sampler again = mixing({{45, 1}, {7, 0}}, 2);
  move(grown, again, Settings::new_ones);
  Sampler resumed = mixing({{45, 1}, {7, 0}}, 2);
  EXPECT_TRUE(move(again, resumed, Settings::new_ones).exact());
  std::ranges::copy(second[0], std::back_inserter(seen));
  std::ranges::copy(draw(resumed, 5)[0], std::back_inserter(seen));
  EXPECT_TRUE(is_all_of(seen, 0));
  EXPECT_EQ(seen.size(), 45);
  EXPECT_TRUE(is_all_of(std::span(draw(resumed, 23)[0]).first(45), 0));
}

TEST_F(Mixtures, WhatCannotGoOnIsRefused) {
  Sampler saved = mixing({{30, 1}, {30, 1}});
  const auto refusal = [&](Sampler other) {
    return message_of<IncompatibleError>([&] { move(saved, other, Settings::new_ones); });
  };
  EXPECT_THAT(refusal(mixing({{30, 1}})), HasSubstr("weight 0"));
  EXPECT_THAT(refusal(mixing({{30, 1}, {29, 1}})), HasSubstr("may only grow"));
  EXPECT_THAT(refusal(Sampler(solo, {.size = 60})), HasSubstr("was a mixture"));
  for (const Source bad : {Source{0, 1}, {5, 0}, {5, -1}, {5, std::nan("")}, {5, HUGE_VAL}})
    EXPECT_THROW(static_cast<void>(mixing({bad})), UsageError);
  EXPECT_THROW(Sampler(solo, {.size = 5, .sources = {{5, 1}}}), UsageError);
  EXPECT_THROW(static_cast<void>(saved.locate(60)), UsageError);
}

TEST_F(Mixtures, TheSequenceNeverChanges) {
  EXPECT_THAT(mixing({{10, 0.5}, {1000, 0.3}, {3, 0.2}}, 10).next(),
              ElementsAre(3, 325, 9, 1012, 0, 88, 4, 1010, 2, 990));
}

TEST_F(Mixtures, DropLastSkipsOnlyAShortBatch) {
  const SamplerOptions plain = {.size = 10, .global_batch = 4, .order = Order::sequential};
  SamplerOptions dropping = plain;
  dropping.drop_last = true;
  Sampler sampler(solo, dropping);
  EXPECT_THAT(sampler.next(), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(sampler.next_global(), ElementsAre(4, 5, 6, 7));
  EXPECT_EQ(sampler.position(), (Sampler::Position{.epoch = 1, .samples_seen = 8}));
  Sampler keeping(solo, plain);
  EXPECT_FALSE(move(sampler, keeping).exact());
  dropping.size = 3;
  EXPECT_THROW(Sampler(solo, dropping), UsageError);
}

}  // namespace
}  // namespace relight::testing
