#include "transfer/plan.hpp"

#include <zlib.h>

#include "state/dtype.hpp"
#include "support/helpers.hpp"
#include "transfer/settings.hpp"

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
  const std::vector<Region> regions = {{.dtype = DType::complex128,
                                        .shape = {1000, 600},
                                        .file_offset = 4099,
                                        .route = Route::aggregated}};
  const std::vector<Piece> halves = {{0, {{0, 0}, {1000, 299}}}, {0, {{0, 299}, {1000, 301}}}};
  std::uint64_t next = 4099;
  for (const Window& window : plan_windows(regions, halves)) {
    EXPECT_EQ(window.file_range().begin, std::exchange(next, window.file_range().end));
    EXPECT_LT(window.file_range().size(), window_bytes + 16);
    EXPECT_EQ(window.slice_bytes, window.file_range().size());
    for (const Slice& slice : window.slices) EXPECT_EQ(slice.positions.begin % 16, 0);
  }
  EXPECT_EQ(next, regions[0].file_range().end);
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
