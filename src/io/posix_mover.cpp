#include "io/posix_mover.hpp"

#include <algorithm>

#include "io/aggregation.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// Small enough to be in the cache when its CRC is taken.
constexpr std::uint64_t read_block_bytes = 512 << 10;

std::vector<std::size_t> pieces_in_file_order(const Transfer& transfer) {
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < transfer.pieces().size(); ++i) {
    if (transfer.region_of(transfer.pieces()[i]).route == Route::in_place) order.push_back(i);
  }
  std::ranges::stable_sort(order, {}, [&](std::size_t i) {
    return transfer.region_of(transfer.pieces()[i]).file_offset;
  });
  return order;
}

void write_in_place(const File& file, Transfer& transfer) {
  Buffer staging;
  for (const std::size_t i : pieces_in_file_order(transfer)) {
    const Piece& piece = transfer.pieces()[i];
    const Strided layout = piece.in_file(transfer.region_of(piece));
    const TensorBytes memory(piece.memory);
    for (const Range& positions : own_share(piece, transfer.region_of(piece))) {
      std::string_view bytes = memory.read(positions, staging);
      transfer.note_piece(i, layout, positions, bytes.data());
      layout.for_each_run(positions, [&](std::int64_t offset, std::uint64_t size) {
        file.write_at(static_cast<std::uint64_t>(offset), bytes.substr(0, size));
        file.start_writeback(static_cast<std::uint64_t>(offset), size);
        bytes.remove_prefix(size);
      });
    }
  }
}

void read_in_place(const File& file, Transfer& transfer) {
  Buffer staging;
  for (const std::size_t i : pieces_in_file_order(transfer)) {
    const Piece& piece = transfer.pieces()[i];
    const Strided layout = piece.in_file(transfer.region_of(piece));
    const TensorBytes memory(piece.memory);
    for_each_block({0, layout.size()}, read_block_bytes, [&](Range positions) {
      memory.fill(positions, staging, [&](char* bytes) {
        char* next = bytes;
        layout.for_each_run(positions, [&](std::int64_t offset, std::uint64_t size) {
          file.read_at(static_cast<std::uint64_t>(offset), next, size);
          next += size;
        });
        transfer.note_piece(i, layout, positions, bytes);
      });
    });
  }
}

void move_window(const File& file, bool writing, const Window& window, char* bytes) {
  for (const Range& extent : window.extents()) {
    char* start = bytes + (extent.begin - window.file_range().begin);
    if (writing) {
      file.write_at(extent.begin, {start, extent.size()});
      file.start_writeback(extent.begin, extent.size());
    } else {
      file.read_at(extent.begin, start, extent.size());
    }
  }
}

}  // namespace

void move_with_posix(Group& group, std::size_t aggregators, const File* file, Transfer& transfer) {
  const auto move_own = [&](std::span<const Window> /*round*/, const Window* own, char* bytes,
                            Outcome& outcome) {
    if (own != nullptr)
      outcome.attempt([&] { move_window(*file, transfer.writing(), *own, bytes); });
  };
  move_aggregated(group, aggregators, move_own, transfer);
  on_all(group, [&] {
    if (file != nullptr) (transfer.writing() ? write_in_place : read_in_place)(*file, transfer);
  });
}

}  // namespace relight::detail
