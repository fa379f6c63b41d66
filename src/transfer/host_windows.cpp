#include "transfer/host_windows.hpp"

#include "comm/agreement.hpp"
#include "comm/host_memory.hpp"
#include "state/tensor_bytes.hpp"
#include "transfer/plan.hpp"
#include "transfer/reader.hpp"

namespace relight::detail {
namespace {

/// Every rank maps every other's windows.
constexpr std::size_t most_ranks_in_host_memory = 16;
constexpr std::size_t host_window_bytes = window_bytes + 4096;

void read_window(Reader& reader, const Window& window, char* bytes, Transfer& transfer) {
  const std::uint64_t first = window.file_range().begin;
  for (const Range& extent : window.extents()) reader.read(extent, bytes + (extent.begin - first));
  transfer.note_window(window, bytes);
}

void take_slices(const Window& window, const char* bytes, const Transfer& transfer, Buffer& staging,
                 DeviceCopier& copier) {
  for (const Slice& slice : window.slices) {
    const Piece& piece = transfer.pieces()[slice.piece];
    const auto gather = [&](char* packed) {
      StreamCopier streaming;
      const auto first = static_cast<std::int64_t>(window.file_range().begin);
      piece.in_file(transfer.region_of(piece))
          .for_each_run(slice.positions, [&](std::int64_t offset, std::uint64_t size) {
            streaming.copy(std::exchange(packed, packed + size), bytes + (offset - first), size);
          });
    };
    TensorBytes(piece.memory).fill(slice.positions, staging, gather, &copier);
  }
}

}  // namespace

bool read_through_host_memory(Group& group, std::optional<int> threads, const File& file,
                              Transfer& transfer) {
  const auto ranks = static_cast<std::size_t>(group.size());
  const auto self = static_cast<std::size_t>(group.rank());
  if (ranks == 1 || ranks > most_ranks_in_host_memory) return false;
  std::uint64_t bytes = 0;
  for (const Region& region : transfer.regions())
    bytes += region.route == Route::aggregated ? region.file_range().size() : 0;
  // Setting the memory up costs as much as a few rounds.
  if (bytes < 4 * ranks * window_bytes) return false;
  const std::vector<Window> windows = plan_windows(transfer.regions(), transfer.pieces());
  const std::unique_ptr<HostMemory> memory = HostMemory::share(group, 2 * host_window_bytes);
  if (!memory) return false;
  // Two for each rank, so that it reads the next while the others still take from the last.
  const auto bytes_of = [&](std::size_t window) {
    return memory->of_rank(window % ranks) + (window / ranks % 2 * host_window_bytes);
  };

  Outcome outcome;
  std::optional<Reader> reader;
  outcome.attempt([&] {
    reader.emplace(file, threads);
    for (std::size_t i = self; i < windows.size(); i += ranks) {
      for (const Range& extent : windows[i].extents()) reader->announce(extent);
    }
  });
  Buffer staging;
  DeviceCopier copier;
  for (std::size_t first = 0; first < windows.size(); first += ranks) {
    if (const std::size_t own = first + self; own < windows.size())
      outcome.attempt([&] { read_window(*reader, windows[own], bytes_of(own), transfer); });
    outcome.agree(group);
    outcome.attempt([&] {
      for (std::size_t i = first; i < std::min(first + ranks, windows.size()); ++i)
        take_slices(windows[i], bytes_of(i), transfer, staging, copier);
    });
  }
  outcome.attempt([&] { copier.finish(); });
  outcome.agree(group);
  return true;
}

}  // namespace relight::detail
