// Any sharding on N ranks loads as any other on M. The oracle is a plain array, indexed by hand.
#include <cstring>
#include <deque>
#include <numeric>

#include "fixtures.hpp"

namespace relight::testing {
namespace {

struct Area {
  Shape offset;
  Shape extent;
};

/// Seeded alike on all ranks, so that they agree on every choice without talking.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(limit));
  }
  std::size_t index(std::size_t limit) { return engine_() % limit; }

 private:
  std::mt19937_64 engine_;
};

std::int64_t volume(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

std::vector<Area> random_tiling(const Shape& shape, Dice& dice) {
  std::vector<Area> areas = {{Shape(shape.size(), 0), shape}};
  for (std::int64_t cuts = dice.below(8); cuts > 0; --cuts) {
    Area& area = areas[dice.index(areas.size())];
    const std::size_t d = dice.index(shape.size());
    Area rest = area;
    area.extent[d] = dice.below(area.extent[d] + 1);
    rest.offset[d] += area.extent[d];
    rest.extent[d] -= area.extent[d];
    areas.push_back(rest);
  }
  return areas;
}

/// They may overlap, and need not cover the tensor.
std::vector<Area> random_areas(const Shape& shape, Dice& dice) {
  std::vector<Area> areas(1 + dice.index(5));
  for (Area& area : areas) {
    for (const std::int64_t extent : shape) {
      area.offset.push_back(dice.below(extent));
      area.extent.push_back(1 + dice.below(extent - area.offset.back()));
    }
  }
  return areas;
}

/// One rank's shards of a tensor, each with its dimensions in a random order in memory.
class Holdings {
 public:
  Holdings(DType dtype, const Shape& shape, const std::vector<Area>& areas, int ranks, int rank,
           Dice& dice)
      : tensor{dtype, shape} {
    for (const Area& area : areas) {
      const bool shared = dice.below(4) == 0;
      const bool mine = dice.below(ranks) == rank || shared;
      std::vector<std::size_t> order(shape.size());
      std::iota(order.rbegin(), order.rend(), 0);
      if (dice.below(3) == 0) std::swap(order[dice.index(order.size())], order[0]);
      const std::int64_t padding = dice.below(4) == 0 ? 1 : 0;
      if (mine) add(area, order, padding);
    }
  }

  /// Calls `visit(element in the shard, element's number in the plain array)`.
  template <class Visit>
  void for_each_element(Visit visit) const {
    const auto width = static_cast<std::int64_t>(element_bytes(tensor.dtype));
    for (const Shard& shard : tensor.shards) {
      for (std::int64_t i = 0, count = volume(shard.tensor.shape); i < count; ++i) {
        std::int64_t local = 0;
        std::int64_t global = 0;
        std::int64_t global_stride = 1;
        std::int64_t rest = i;
        for (std::size_t d = tensor.shape.size(); d-- > 0;) {
          const std::int64_t index = rest % shard.tensor.shape[d];
          rest /= shard.tensor.shape[d];
          local += index * shard.tensor.strides[d];
          global += (index + shard.offset[d]) * global_stride;
          global_stride *= tensor.shape[d];
        }
        visit(static_cast<char*>(shard.tensor.data) + (local * width),
              static_cast<std::size_t>(global));
      }
    }
  }

  ShardedTensor tensor;

 private:
  void add(const Area& area, const std::vector<std::size_t>& innermost_first,
           std::int64_t padding) {
    Shape strides(area.extent.size());
    std::int64_t elements = 1;
    for (const std::size_t d : innermost_first) {
      strides[d] = elements;
      elements *= area.extent[d] + padding;
    }
    Bytes& bytes =
        memory_.emplace_back(static_cast<std::size_t>(elements) * element_bytes(tensor.dtype));
    tensor.shards.push_back({area.offset, {bytes.data(), tensor.dtype, area.extent, strides}});
  }

  std::deque<Bytes> memory_;
};

class Reshard : public EveryMode {
 protected:
  void try_case(std::uint64_t seed, std::int64_t about_bytes) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    const DType dtype =
        std::array{DType::uint8, DType::bfloat16, DType::float32, DType::complex128}[dice.index(4)];
    const std::size_t width = element_bytes(dtype);
    Shape shape(1 + dice.index(4));
    for (std::int64_t& extent : shape) extent = 1 + dice.below(9);
    shape[dice.index(shape.size())] *=
        1 + (about_bytes / volume(shape) / static_cast<std::int64_t>(width));
    const Bytes plain = random_bytes(static_cast<std::size_t>(volume(shape)) * width, seed);

    const auto savers = static_cast<int>(1 + dice.below(size));
    const Holdings saved(dtype, shape, random_tiling(shape, dice), savers, rank, dice);
    const auto loaders = static_cast<int>(1 + dice.below(size));
    const std::vector<Area> wanted =
        dice.below(3) == 0 ? random_areas(shape, dice) : random_tiling(shape, dice);
    const Holdings loaded(dtype, shape, wanted, loaders, rank, dice);

    on_ranks(savers, [&](const Communicator& comm) {
      saved.for_each_element(
          [&](char* element, std::size_t i) { std::memcpy(element, &plain[i * width], width); });
      EXPECT_THAT(save(comm, path, State().track("w", saved.tensor), {.io = io}).differing,
                  IsEmpty());
    });
    on_ranks(loaders, [&](const Communicator& comm) {
      load(comm, path, State().track("w", loaded.tensor), {.io = io, .only = {"w"}});
      std::size_t wrong = 0;
      loaded.for_each_element([&](const char* element, std::size_t i) {
        wrong += std::memcmp(element, &plain[i * width], width) != 0 ? 1 : 0;
      });
      EXPECT_EQ(wrong, 0);

      Bytes whole(plain.size());
      load(comm, path, State().track("w", TensorView{whole.data(), dtype, shape}),
           {.io = io, .only = {"w"}});
      EXPECT_TRUE(whole == plain);
    });
  }
};
RELIGHT_IN_EVERY_MODE(Reshard);

TEST_P(Reshard, SmallTensors) {
  for (std::uint64_t seed = 0; seed < 40; ++seed)
    try_case((1000U * static_cast<unsigned>(size)) + seed, 0);
}

TEST_P(Reshard, TensorsOfSeveralWindows) {
  for (std::uint64_t seed = 0; seed < 5; ++seed)
    try_case((100U * static_cast<unsigned>(size)) + seed, 9 << 20);
}

TEST_P(Reshard, FlatSlicesLoadAsRowsAndReplicatedLoadsAsFlat) {
  std::vector<int> plain(5UL * 7 * 3);
  std::iota(plain.begin(), plain.end(), 0);
  const Share flat(std::ssize(plain), world);
  const std::vector<int> expected(plain.begin() + flat.begin,
                                  plain.begin() + flat.begin + flat.count);
  std::vector<int> slice = expected;
  State as_flat;
  as_flat.track("w", view(slice), {.placement = Placement::flat({5, 7, 3}, flat.begin)});
  save(world, path, as_flat, {.io = io});

  const Share share(5, world);
  std::vector<int> rows(static_cast<std::size_t>(share.count) * 21);
  State as_rows;
  as_rows.track("w", view(rows, {share.count, 7, 3}),
                {.placement = Placement::sharded({5, 7, 3}, {share.begin, 0, 0})});
  load(world, path, as_rows, {.io = io});
  EXPECT_TRUE(std::equal(rows.begin(), rows.end(), plain.begin() + (share.begin * 21)));

  save(world, path, State().track("w", view(plain, {5, 7, 3})), {.io = io});
  std::ranges::fill(slice, -1);
  load(world, path, as_flat, {.io = io});
  EXPECT_EQ(slice, expected);
}

}  // namespace
}  // namespace relight::testing
