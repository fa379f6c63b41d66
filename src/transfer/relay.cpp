#include "transfer/relay.hpp"

#include <map>
#include <ranges>
#include <tuple>

#include "comm/agreement.hpp"
#include "state/tensor_bytes.hpp"
#include "transfer/plan.hpp"
#include "transfer/reader.hpp"

namespace relight::detail {
namespace {

/// Holders go through the file together, so many windows at a time. That bounds the staging.
constexpr std::uint64_t windows_per_batch = 16;

struct Passage {
  Slice slice;
  std::uint64_t window;
  /// The tensor's own memory, or staging.
  char* bytes = nullptr;
};
using Batch = std::vector<Passage>;

/// Listed beforehand, since a rank that failed between two steps would leave its partners waiting.
struct Step {
  std::vector<Group::Message> sends;
  std::vector<Group::Message> receives;
};

class Relay {
 public:
  Relay(Group& group, Transfer& transfer) : group_(group), transfer_(transfer) {}

  void run(const File& file, std::optional<int> threads) {
    std::optional<Reader> reader;
    on_all(group_, [&] {
      plan_batches();
      for (const auto& [number, batch] : batches_) plan_steps(batch, steps_[number]);
      if (!batches_.empty()) announce_share(reader.emplace(file, threads));
    });
    for (const auto& [number, batch] : batches_) {
      // A rank that has failed goes on passing bytes, or the others would wait for it.
      outcome_.attempt([&] { read_share(*reader, batch); });
      for (const Step& step : steps_[number]) group_.send_receive(step.sends, step.receives);
      outcome_.attempt([&] { deliver(batch); });
    }
    outcome_.attempt([&] { copier_.finish(); });
    outcome_.agree(group_);
  }

 private:
  [[nodiscard]] const Piece& piece_of(const Passage& passage) const {
    return transfer_.pieces()[passage.slice.piece];
  }
  [[nodiscard]] Strided layout_of(const Passage& passage) const {
    return piece_of(passage).in_file(transfer_.region_of(piece_of(passage)));
  }
  [[nodiscard]] bool is_own(const Passage& passage) const {
    return passage.window % piece_of(passage).sharers == piece_of(passage).share;
  }

  void plan_batches() {
    for (std::size_t i = 0; i < transfer_.pieces().size(); ++i) {
      const Piece& piece = transfer_.pieces()[i];
      if (piece.sharers == 1 || transfer_.region_of(piece).route != Route::in_place) continue;
      const TensorBytes memory(piece.memory());
      for_each_window(piece, transfer_.region_of(piece),
                      [&](std::uint64_t window, Range positions) {
                        batches_[window / windows_per_batch].push_back(
                            {{i, positions}, window, memory.in_place(positions)});
                      });
    }
    std::uint64_t most = 0;
    for (const auto& [number, batch] : batches_) {
      std::uint64_t bytes = 0;
      for (const Passage& passage : batch)
        bytes += passage.bytes == nullptr ? passage.slice.positions.size() : 0;
      most = std::max(most, bytes);
    }
    for (auto& [number, batch] : batches_) {
      // In file order, so that small tensors are fetched together.
      std::ranges::stable_sort(batch, {}, [&](const Passage& passage) {
        return transfer_.region_of(piece_of(passage)).file_range.begin;
      });
      char* next = staging_.reserve(most);
      for (Passage& passage : batch) {
        if (passage.bytes == nullptr)
          passage.bytes = std::exchange(next, next + passage.slice.positions.size());
      }
    }
  }

  void announce_share(Reader& reader) const {
    for (const auto& [number, batch] : batches_) {
      for (const Passage& passage : batch) {
        if (is_own(passage)) reader.announce(layout_of(passage), passage.slice.positions);
      }
    }
  }

  void read_share(Reader& reader, const Batch& batch) const {
    for (const Passage& passage : batch) {
      if (is_own(passage)) reader.read(layout_of(passage), passage.slice.positions, passage.bytes);
    }
  }

  /// Bruck's all-gather: before step k, holder h has the shares h to h + 2^k - 1. It gets the
  /// next ones from holder h + 2^k. Nothing when no piece has such a step.
  [[nodiscard]] std::optional<Step> plan_step(const Batch& batch, std::size_t step) const {
    // Both ends sort by the bytes and by the sending holder, so their messages match.
    using Key = std::tuple<std::int64_t, std::uint64_t>;
    std::map<Key, Group::Message> sends;
    std::map<Key, Group::Message> receives;
    bool goes_on = false;
    for (const Passage& passage : batch) {
      const Piece& piece = piece_of(passage);
      if (step >= piece.partners.size()) continue;
      goes_on = true;
      const std::uint64_t holders = piece.sharers;
      const std::uint64_t distance = std::uint64_t{1} << step;
      const std::uint64_t ahead = (passage.window + holders - piece.share) % holders;
      const std::uint64_t count = std::min(distance, holders - distance);
      const std::int64_t start = layout_of(passage).offset_at(passage.slice.positions.begin);
      const std::size_t size = passage.slice.positions.size();
      if (ahead < count) {
        sends[{start, piece.share}] = {piece.partners[step].to, passage.bytes, size};
      } else if (ahead >= distance && ahead < distance + count) {
        receives[{start, (piece.share + distance) % holders}] = {piece.partners[step].from,
                                                                 passage.bytes, size};
      }
    }
    const auto listed = [](const std::map<Key, Group::Message>& messages) {
      const auto values = std::views::values(messages);
      return std::vector<Group::Message>(values.begin(), values.end());
    };
    return goes_on ? std::optional(Step{listed(sends), listed(receives)}) : std::nullopt;
  }

  void plan_steps(const Batch& batch, std::vector<Step>& steps) const {
    while (std::optional<Step> step = plan_step(batch, steps.size()))
      steps.push_back(*std::move(step));
  }

  void deliver(const Batch& batch) {
    for (const Passage& passage : batch) {
      const Range positions = passage.slice.positions;
      transfer_.note_piece(passage.slice.piece, layout_of(passage), positions, passage.bytes);
      const TensorBytes memory(piece_of(passage).memory());
      if (memory.in_place(positions) == nullptr) memory.copy_in(positions, passage.bytes, &copier_);
    }
  }

  Group& group_;
  Transfer& transfer_;
  std::map<std::uint64_t, Batch> batches_;
  std::map<std::uint64_t, std::vector<Step>> steps_;
  Buffer staging_;
  DeviceCopier copier_;
  Outcome outcome_;
};

}  // namespace

void read_and_relay(Group& group, std::optional<int> threads, const File& file,
                    Transfer& transfer) {
  Relay(group, transfer).run(file, threads);
}

}  // namespace relight::detail
