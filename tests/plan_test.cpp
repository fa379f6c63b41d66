#include "transfer/plan.hpp"

#include <zlib.h>

#include "base/texts.hpp"
#include "state/dtype.hpp"
#include "support/helpers.hpp"
#include "transfer/settings.hpp"
#include "transfer/window_plan.hpp"

namespace relight::detail {
namespace {

TEST(CrcParts, AddUpToZlibsCrcInAnyOrder) {
  const testing::Bytes bytes = testing::random_bytes(10'000, 1);
  const std::string text(bytes.begin(), bytes.end());
  std::mt19937 engine(2);
  std::vector<Range> ranges;
  for (std::uint64_t at = 0; at < text.size(); at = ranges.back().end) {
    ranges.push_back({at, std::min<std::uint64_t>(at + 1 + (engine() % 50), text.size())});
  }
  for (const bool shuffled : {false, true}) {
    if (shuffled) std::ranges::shuffle(ranges, engine);
    std::vector parts(3, CrcPart(text.size()));
    for (const Range& range : ranges)
      parts[engine() % 3].add(range.begin, text.substr(range.begin, range.size()));
    EXPECT_EQ(parts[0].value() ^ parts[1].value() ^ parts[2].value(),
              ::crc32(0, bytes.data(), 10'000));
  }
}

TEST(Windows, NeverSplitAnElementAndCoverEachByteOnce) {
  const Shape shape = {1000, 600};
  const std::vector<Region> regions = {{.dtype = DType::complex128,
                                        .shape = &shape,
                                        .file_range = {4099, 4099 + (1000 * 600 * 16)},
                                        .route = Route::aggregated,
                                        .is_led_here = true}};
  const Shard left{{0, 0}, {nullptr, DType::complex128, {1000, 299}}};
  const Shard right{{0, 299}, {nullptr, DType::complex128, {1000, 301}}};
  const std::vector<Piece> halves = {{.shard = &left}, {.shard = &right}};
  const WindowPlan plan(*Group::open(Communicator::solo()), {}, regions, halves);
  std::uint64_t next = 4099;
  for (const Window& window : plan.windows()) {
    const Range range = window.extents().at(0);
    EXPECT_EQ(range.begin, std::exchange(next, range.end));
    EXPECT_LT(range.size(), window_bytes + 16);
    std::uint64_t bytes = 0;
    for (const Errand& errand : plan.errands_in(window.round)) {
      EXPECT_EQ(errand.slice.positions.begin % 16, 0);
      bytes += errand.slice.positions.size();
    }
    EXPECT_EQ(bytes, range.size());
  }
  EXPECT_EQ(next, regions[0].file_range.end);
}

TEST(TextSet, NumbersDistinctTextsInTheirOrderAsItGrows) {
  TextSet set;
  EXPECT_EQ(set.find(""), std::nullopt);
  for (std::size_t i = 0; i < 5000; ++i) {
    const auto [number, is_new] = set.insert(std::string(i % 3000, '\0'));
    EXPECT_EQ(number, i % 3000);
    EXPECT_EQ(is_new, i < 3000);
  }
  EXPECT_EQ(set.find(std::string(17, '\0')), 17);
  EXPECT_EQ(set[17].size(), 17);
  EXPECT_EQ(set.find("x"), std::nullopt);
}

TEST(Tilings, OfTenThousandBoxesAreChecked) {
  std::vector<Box> grid;
  grid.reserve(10'000);
  for (std::int64_t i = 0; i < 10'000; ++i) grid.push_back({{i / 100 * 2, i % 100 * 3}, {2, 3}});
  EXPECT_EQ(tiling_flaw({200, 300}, grid), std::nullopt);
  // A gap and an overlap of the same size.
  ++grid[5050].offset[1];
  EXPECT_THAT(tiling_flaw({200, 300}, grid).value_or(""), ::testing::HasSubstr("overlap"));
}

TEST(Auto, LetsAllHostsWriteUnlessTheFileIsSmallOrOnRankZerosDisk) {
  const auto chosen = [](FileSystem file_system, Direction direction, std::uint64_t bytes) {
    return choose_io({.one_host = false, .file_system = file_system}, direction, bytes);
  };
  for (const FileSystem kind :
       {FileSystem::lustre, FileSystem::moosefs, FileSystem::gluster, FileSystem::shared}) {
    for (const Direction direction : {Direction::write, Direction::read}) {
      EXPECT_EQ(chosen(kind, direction, 5 << 20), Io::direct);
      EXPECT_EQ(chosen(kind, direction, 2 << 20), Io::gather);
    }
  }
  EXPECT_EQ(chosen(FileSystem::local, Direction::write, 5 << 20), Io::gather);
  EXPECT_EQ(choose_io({.one_host = true, .file_system = FileSystem::shared}, Direction::write, 1),
            Io::direct);
}

TEST(Finiteness, KnowsEachSmallFloatsSpecialValues) {
  const auto not_finite = [](DType dtype) {
    std::vector<int> found;
    for (int byte = 0; byte < 256; ++byte) {
      if (!all_finite(dtype, std::string(element_bytes(dtype), static_cast<char>(byte))))
        found.push_back(byte);
    }
    return found;
  };
  using ::testing::ElementsAre;
  EXPECT_THAT(not_finite(DType::float8_e4m3fn), ElementsAre(0x7f, 0xff));
  EXPECT_THAT(not_finite(DType::float8_e5m2fnuz), ElementsAre(0x80));
  EXPECT_THAT(not_finite(DType::float16),
              ElementsAre(0x7c, 0x7d, 0x7e, 0x7f, 0xfc, 0xfd, 0xfe, 0xff));
  EXPECT_THAT(not_finite(DType::bfloat16), ElementsAre(0xff));
  EXPECT_THAT(not_finite(DType::int16), ElementsAre());
}

}  // namespace
}  // namespace relight::detail
