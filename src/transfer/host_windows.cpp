#include "transfer/host_windows.hpp"

#include "comm/host_memory.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// Every rank maps every other's windows.
constexpr int most_ranks_in_host_memory = 16;
/// Setting the memory up costs as much as a few rounds.
constexpr std::uint32_t least_rounds_in_host_memory = 4;
constexpr std::size_t host_window_bytes = window_bytes + 4096;

void take_slice(const Errand& errand, const char* window, const Transfer& transfer, Buffer& staging,
                DeviceCopier& copier) {
  const Piece& piece = transfer.pieces()[errand.slice.piece];
  const auto gather = [&](char* packed) {
    StreamCopier streaming;
    const auto first = static_cast<std::int64_t>(errand.window * window_bytes);
    piece.in_file(transfer.region_of(piece))
        .for_each_run(errand.slice.positions, [&](std::int64_t offset, std::uint64_t size) {
          streaming.copy(std::exchange(packed, packed + size), window + (offset - first), size);
        });
  };
  TensorBytes(piece.memory()).fill(errand.slice.positions, staging, gather, &copier);
}

}  // namespace

bool read_through_host_memory(Group& group, const WindowPlan& plan, const MoveWindows& read,
                              Transfer& transfer) {
  if (group.size() == 1 || group.size() > most_ranks_in_host_memory ||
      plan.rounds() < least_rounds_in_host_memory)
    return false;
  const std::unique_ptr<HostMemory> memory = HostMemory::share(group, 2 * host_window_bytes);
  if (!memory) return false;

  Outcome outcome;
  Buffer staging;
  DeviceCopier copier;
  for (std::uint32_t round = 0; round < plan.rounds(); ++round) {
    // Two for each rank, so that it reads the next while the others still take from the last.
    const auto window_of = [&](int rank) {
      return memory->of_rank(static_cast<std::size_t>(rank)) + (round % 2 * host_window_bytes);
    };
    if (const Window* own = plan.window_in(round)) {
      read(own, window_of(group.rank()), outcome);
      outcome.attempt([&] { transfer.note_window(*own, window_of(group.rank())); });
    }
    outcome.agree(group);
    outcome.attempt([&] {
      for (const Errand& errand : plan.errands_in(round))
        take_slice(errand, window_of(errand.aggregator), transfer, staging, copier);
    });
  }
  outcome.attempt([&] { copier.finish(); });
  outcome.agree(group);
  return true;
}

}  // namespace relight::detail
