#include "transfer/transfer.hpp"

#include <algorithm>
#include <list>

#include "base/worker.hpp"
#include "state/dtype.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {

Transfer::Transfer(Direction direction, std::span<const Region> regions,
                   std::span<const Piece> pieces)
    : direction_(direction), regions_(regions), pieces_(pieces), specials_(pieces.size()) {
  crcs_.reserve(pieces.size());
  for (const Piece& piece : pieces) crcs_.emplace_back(region_of(piece).file_range.end);
}

void Transfer::note_piece(std::size_t piece, const Strided& layout, Range positions,
                          const char* bytes) {
  // The second look at a block finds it in the cache.
  constexpr std::uint64_t block_bytes = 128 << 10;
  for_each_block(positions, block_bytes, [&](Range block) {
    const char* block_start = bytes;
    layout.for_each_run(block, [&](std::int64_t offset, std::uint64_t size) {
      crcs_[piece].add(static_cast<std::uint64_t>(offset), {bytes, size});
      bytes += size;
    });
    note_elements(piece, {block_start, block.size()});
  });
}

void Transfer::in_threads(std::size_t count, const std::function<void(Transfer&)>& work) {
  struct Helper {
    Transfer part;
    std::exception_ptr error{};
    std::thread thread{};
  };
  std::list<Helper> helpers;
  std::exception_ptr error;
  try {
    for (std::size_t i = 1; i < count; ++i) {
      Helper& helper = helpers.emplace_back(Helper{{direction_, regions_, pieces_}});
      helper.thread = start_thread([&] {
        try {
          work(helper.part);
        } catch (...) {
          helper.error = std::current_exception();
        }
      });
    }
    work(*this);
  } catch (...) {
    error = std::current_exception();
  }
  for (Helper& helper : helpers) {
    if (helper.thread.joinable()) helper.thread.join();
    if (!error) error = helper.error;
    for (std::size_t i = 0; i < crcs_.size(); ++i) crcs_[i].add(helper.part.crcs_[i]);
    std::ranges::transform(specials_, helper.part.specials_, specials_.begin(), std::bit_or());
  }
  if (error) std::rethrow_exception(error);
}

void Transfer::note_window(const Window& window, const char* bytes) {
  for (const auto& [range, region_end, region] : window.parts) {
    CrcPart crc(region_end);
    crc.add(range.begin, {bytes + (range.begin - window.start()), range.size()});
    window_sums_.push_back({region, crc.value()});
  }
}

void Transfer::note_elements(std::size_t piece, std::string_view bytes) {
  const Piece& noted = pieces_[piece];
  if (writing() && !noted.may_be_non_finite)
    specials_[piece] |= static_cast<std::uint8_t>(special_values(noted.memory().dtype, bytes));
}

}  // namespace relight::detail
