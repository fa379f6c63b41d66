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

void write_slice(Writer& writer, Transfer& transfer, const Slice& slice, Scratch& scratch) {
  const Piece& piece = transfer.pieces()[slice.piece];
  const Strided layout = piece.in_file(transfer.region_of(piece));
  std::string_view bytes = TensorBytes(piece.memory()).read(slice.positions, scratch.staging);
  transfer.note_piece(slice.piece, layout, slice.positions, bytes.data());
  layout.for_each_run(slice.positions, [&](std::int64_t offset, std::uint64_t size) {
    writer.write(static_cast<std::uint64_t>(offset), bytes.substr(0, size));
    bytes.remove_prefix(size);
  });
}

void read_slice(Reader& reader, Transfer& transfer, const Slice& slice, Scratch& scratch) {
  const Piece& piece = transfer.pieces()[slice.piece];
  const Strided layout = piece.in_file(transfer.region_of(piece));
  const TensorBytes memory(piece.memory());
  // A transposed tensor is filled many rows at a time, and its rows may be long.
  const bool is_strided = !piece.memory().device && memory.in_place(slice.positions) == nullptr;
  for_each_block(slice.positions, is_strided ? slice.positions.size() : read_block_bytes,
                 [&](Range positions) {
                   const auto read = [&](char* bytes) {
                     reader.read(layout, positions, bytes);
                     transfer.note_piece(slice.piece, layout, positions, bytes);
                   };
                   memory.fill(positions, scratch.staging, read, &scratch.copier);
                 });
}

/// Moves slices in their order until `may_go_on` is false, and returns those that are left.
template <class Move>
std::span<const Slice> share_out(std::span<const Slice> slices, int threads, Transfer& transfer,
                                 Move move, const std::function<bool()>& may_go_on) {
  std::atomic<std::size_t> next = 0;
  transfer.in_threads(std::min(slices.size(), static_cast<std::size_t>(threads)),
                      [&](Transfer& part) {
                        Scratch scratch;
                        for (std::size_t i = 0; may_go_on() && (i = next++) < slices.size();)
                          move(part, slices[i], scratch);
                        scratch.copier.finish();
                      });
  return slices.subspan(std::min(next.load(), slices.size()));
}

void write_windows(Group& group, const Aggregators& aggregators, Writer& writer,
                   Transfer& transfer) {
  const auto write_own = [&](const Window* own, char* bytes, Outcome& outcome) {
    // Now, while the ranks have just met and none waits for another's write.
    writer.flush_if_any_is_full(outcome);
    if (own == nullptr) return;
    outcome.attempt([&] {
      for (const Range& extent : own->extents())
        writer.write(extent.begin, {bytes + (extent.begin - own->start()), extent.size()});
    });
  };
  const WindowPlan plan(group, aggregators, transfer.regions(), transfer.pieces());
  move_aggregated(group, plan, write_own, transfer);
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
            std::bind_front(read_slice, std::ref(reader)), [] { return true; });
}

void read_windows(Group& group, const PosixMovers& movers, const File* file, Transfer& transfer) {
  const WindowPlan plan(group, movers.aggregators, transfer.regions(), transfer.pieces());
  if (plan.rounds() == 0) return;
  std::optional<Reader> reader;
  on_all(group, [&] {
    if (!plan.windows().empty()) reader.emplace(*file, movers.threads);
    for (const Window& window : plan.windows()) {
      for (const Range& extent : window.extents()) reader->announce(extent);
    }
  });
  const auto read_own = [&](const Window* own, char* bytes, Outcome& outcome) {
    if (own == nullptr || !reader) return;
    outcome.attempt([&] {
      for (const Range& extent : own->extents())
        reader->read(extent, bytes + (extent.begin - own->start()));
    });
  };
  if (!movers.all_on_one_host || !read_through_host_memory(group, plan, read_own, transfer))
    move_aggregated(group, plan, read_own, transfer);
}

}  // namespace

void write_through(Group& group, const PosixMovers& movers, Writer& writer, Transfer& transfer) {
  write_windows(group, movers.aggregators, writer, transfer);

  // One thread then waits for the device while the other checksums and writes.
  const bool from_device = std::ranges::any_of(
      transfer.pieces(), [](const Piece& piece) { return piece.memory().device != nullptr; });
  const auto write = [&](Transfer& part, const Slice& slice, Scratch& scratch) {
    group.throw_if_abandoned();
    write_slice(writer, part, slice, scratch);
  };
  const std::vector<Slice> slices = plan_own_slices(transfer.regions(), transfer.pieces());
  std::span<const Slice> left = slices;
  do {
    Outcome outcome;
    outcome.attempt([&] {
      left = share_out(left, movers.threads.value_or(from_device ? 2 : 1), transfer, write,
                       [&] { return !writer.is_full(); });
    });
    writer.flush(outcome);
    outcome.agree(group);
  } while (writer.forwards() && group.any(!left.empty()));
}

void move_with_posix(Group& group, const PosixMovers& movers, const File* file,
                     Transfer& transfer) {
  if (transfer.writing()) {
    PageWriter writer(group, file, movers.paging, movers.aggregators.ranks);
    write_through(group, movers, writer, transfer);
    return;
  }
  read_windows(group, movers, file, transfer);
  if (!group.any(std::ranges::count(transfer.regions(), Route::in_place, &Region::route) > 0))
    return;
  read_and_relay(group, movers.threads, *file, transfer);
  on_all(group, [&] { read_in_place(movers.threads, *file, transfer); });
}

}  // namespace relight::detail
