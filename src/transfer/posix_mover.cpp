#include "transfer/posix_mover.hpp"

#include <algorithm>
#include <atomic>

#include "state/tensor_bytes.hpp"
#include "transfer/aggregation.hpp"
#include "transfer/host_windows.hpp"
#include "transfer/reader.hpp"
#include "transfer/relay.hpp"

namespace relight::detail {
namespace {

/// Small enough to be in the cache when its CRC is taken.
constexpr std::uint64_t read_block_bytes = 512 << 10;

/// One thread's.
struct Scratch {
  Buffer staging;
  DeviceCopier copier;
};

void write_slice(const File& file, Transfer& transfer, const Slice& slice, Scratch& scratch) {
  const Piece& piece = transfer.pieces()[slice.piece];
  const Strided layout = piece.in_file(transfer.region_of(piece));
  std::string_view bytes = TensorBytes(piece.memory).read(slice.positions, scratch.staging);
  transfer.note_piece(slice.piece, layout, slice.positions, bytes.data());
  layout.for_each_run(slice.positions, [&](std::int64_t offset, std::uint64_t size) {
    file.write_at(static_cast<std::uint64_t>(offset), bytes.substr(0, size));
    file.start_writeback(static_cast<std::uint64_t>(offset), size);
    bytes.remove_prefix(size);
  });
}

void read_slice(Reader& reader, Transfer& transfer, const Slice& slice, Scratch& scratch) {
  const Piece& piece = transfer.pieces()[slice.piece];
  const Strided layout = piece.in_file(transfer.region_of(piece));
  const TensorBytes memory(piece.memory);
  for_each_block(slice.positions, read_block_bytes, [&](Range positions) {
    const auto read = [&](char* bytes) {
      reader.read(layout, positions, bytes);
      transfer.note_piece(slice.piece, layout, positions, bytes);
    };
    memory.fill(positions, scratch.staging, read, &scratch.copier);
  });
}

template <class Move>
void share_out(std::span<const Slice> slices, int threads, Transfer& transfer, Move move) {
  std::atomic<std::size_t> next = 0;
  transfer.in_threads(std::min(slices.size(), static_cast<std::size_t>(threads)),
                      [&](Transfer& part) {
                        Scratch scratch;
                        for (std::size_t i = next++; i < slices.size(); i = next++)
                          move(part, slices[i], scratch);
                        scratch.copier.finish();
                      });
}

void write_in_place(const Group& group, int threads, const File& file, Transfer& transfer) {
  share_out(plan_own_slices(transfer.regions(), transfer.pieces()), threads, transfer,
            [&](Transfer& part, const Slice& slice, Scratch& scratch) {
              group.throw_if_abandoned();
              write_slice(file, part, slice, scratch);
            });
}

/// Only the pieces that no other rank wants.
void read_in_place(std::optional<int> threads, const File& file, Transfer& transfer) {
  std::vector<Slice> slices = plan_own_slices(transfer.regions(), transfer.pieces());
  std::erase_if(slices,
                [&](const Slice& slice) { return transfer.pieces()[slice.piece].sharers > 1; });
  if (slices.empty()) return;
  Reader reader(file, threads);
  for (const Slice& slice : slices) {
    const Piece& piece = transfer.pieces()[slice.piece];
    reader.announce(piece.in_file(transfer.region_of(piece)), slice.positions);
  }
  share_out(slices, reader.reads_ahead() ? 1 : threads.value_or(1), transfer,
            std::bind_front(read_slice, std::ref(reader)));
}

void move_through_aggregators(Group& group, const PosixMovers& movers, const File* file,
                              Transfer& transfer) {
  if (movers.all_on_one_host && !transfer.writing() &&
      read_through_host_memory(group, movers.threads, *file, transfer))
    return;
  std::optional<Reader> reader;
  const auto announce = [&](const Window& window) {
    if (transfer.writing()) return;
    if (!reader) reader.emplace(*file, movers.threads);
    for (const Range& extent : window.extents()) reader->announce(extent);
  };
  const auto move_window = [&](const Window& window, char* bytes) {
    for (const Range& extent : window.extents()) {
      char* start = bytes + (extent.begin - window.file_range().begin);
      if (reader) {
        reader->read(extent, start);
      } else {
        file->write_at(extent.begin, {start, extent.size()});
        file->start_writeback(extent.begin, extent.size());
      }
    }
  };
  const auto move_own = [&](std::span<const Window> /*round*/, const Window* own, char* bytes,
                            Outcome& outcome) {
    if (own != nullptr) outcome.attempt([&] { move_window(*own, bytes); });
  };
  move_aggregated(group, movers.aggregators, move_own, announce, transfer);
}

}  // namespace

void move_with_posix(Group& group, const PosixMovers& movers, const File* file,
                     Transfer& transfer) {
  move_through_aggregators(group, movers, file, transfer);
  const auto moves_in_place = [](const Region& region) { return region.route == Route::in_place; };
  if (std::ranges::none_of(transfer.regions(), moves_in_place)) return;
  if (transfer.writing()) {
    // One thread then waits for the device while the other checksums and writes.
    const bool from_device = std::ranges::any_of(
        transfer.pieces(), [](const Piece& piece) { return piece.memory.device != nullptr; });
    on_all(group, [&] {
      write_in_place(group, movers.threads.value_or(from_device ? 2 : 1), *file, transfer);
    });
  } else {
    read_and_relay(group, movers.threads, *file, transfer);
    on_all(group, [&] { read_in_place(movers.threads, *file, transfer); });
  }
}

}  // namespace relight::detail
