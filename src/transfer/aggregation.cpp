#include "transfer/aggregation.hpp"

#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

/// The most that a rank sends or receives in one exchange, unless a single window has more.
constexpr std::uint64_t round_budget_bytes = 32 << 20;
constexpr std::size_t crc_bytes = sizeof(std::uint32_t);

/// Calls `visit(layout in the file, positions)` for each slice that `list_slices` wrote.
template <class Visit>
void for_each_listed(std::string_view list, Visit visit) {
  for (Unpacker in(list); !in.done();) {
    const Strided layout = Strided::unpack(in);
    visit(layout, Range{in.get<std::uint64_t>(), in.get<std::uint64_t>()});
  }
}

class Aggregation {
 public:
  Aggregation(Group& group, const Aggregators& aggregators, const MoveWindows& move_windows,
              const Announce& announce, Transfer& transfer)
      : group_(group),
        aggregators_(aggregators),
        move_windows_(move_windows),
        announce_(announce),
        transfer_(transfer),
        windows_(plan_windows(transfer.regions(), transfer.pieces())) {}

  void run() {
    if (windows_.empty()) return;
    on_all(group_, [&] {
      window_bytes_ = window_.reserve(window_bytes + largest_element_bytes);
      for (std::size_t i = 0; announce_ && i < windows_.size(); ++i) {
        if (owner_of(i) == self_) announce_(windows_[i]);
      }
    });
    const std::size_t per_round = choose_windows_per_round();
    for (std::size_t next = 0, round = 1; next < windows_.size(); ++round) {
      const std::size_t first = next;
      std::vector<const Window*> by_owner(ranks_);
      do {
        by_owner[owner_of(next)] = &windows_[next];
        ++next;
      } while (next < windows_.size() && next % per_round != 0 &&
               by_owner[owner_of(next)] == nullptr);
      const auto windows = std::span(windows_).subspan(first, next - first);
      if (transfer_.writing()) collect(by_owner);
      move_windows_(windows, by_owner[self_], window_bytes_, outcome_);
      if (by_owner[self_] != nullptr) transfer_.note_window(*by_owner[self_], window_bytes_);
      if (!transfer_.writing()) distribute(by_owner);
      // Not every round, so that ranks can pack the next while an aggregator still writes.
      if (round % 64 == 0) outcome_.agree(group_);
    }
    outcome_.attempt([&] { copier_.finish(); });
    outcome_.agree(group_);
  }

 private:
  using Round = std::span<const Window* const>;

  [[nodiscard]] std::size_t owner_of(std::size_t window) const {
    return aggregators_.choose ? aggregators_.choose(windows_[window])
                               : window % aggregators_.count;
  }

  /// A message ends in its own CRC, so that the file's checksums vouch for each holder's copy too.
  [[nodiscard]] std::string_view close_message(char* begin, char* end, std::size_t receiver) const {
    const auto size = static_cast<std::size_t>(end - begin);
    if (receiver == self_) return {begin, size};
    const std::uint32_t crc = crc32({begin, size});
    std::memcpy(end, &crc, crc_bytes);
    return {begin, size + crc_bytes};
  }

  [[nodiscard]] std::string_view open_message(std::string_view message, std::size_t sender) const {
    if (sender == self_) return message;
    const std::string_view body = message.substr(0, message.size() - crc_bytes);
    if (Unpacker(message.substr(body.size())).get<std::uint32_t>() != crc32(body)) {
      throw IoError(cat("bytes from rank ", sender, " changed on their way"));
    }
    return body;
  }

  /// One window for every aggregator, unless some rank holds too much of them.
  std::size_t choose_windows_per_round() {
    std::vector<std::uint64_t> peaks;
    for (std::size_t count = aggregators_.count; count > 1; count /= 2) {
      peaks.push_back(peak_round_bytes(windows_, count));
    }
    group_.all_reduce(peaks, Group::Reduction::max);
    std::size_t count = aggregators_.count;
    for (std::size_t i = 0; i < peaks.size() && peaks[i] > round_budget_bytes; ++i) count /= 2;
    return count;
  }

  /// By aggregator, where this rank's slices lie in the file.
  [[nodiscard]] std::vector<std::string> list_slices(Round round) const {
    std::vector<std::string> lists(ranks_);
    for (std::size_t owner = 0; owner < ranks_; ++owner) {
      if (round[owner] == nullptr) continue;
      Packer list;
      for (const Slice& slice : round[owner]->slices) {
        const Piece& piece = transfer_.pieces()[slice.piece];
        piece.in_file(transfer_.region_of(piece)).pack(list);
        list.put(slice.positions.begin).put(slice.positions.end);
      }
      lists[owner] = list.take();
    }
    return lists;
  }

  std::vector<std::string_view> exchange_lists(const std::vector<std::string>& lists) {
    return group_.exchange(std::vector<std::string_view>(lists.begin(), lists.end()), lists_in_);
  }

  void collect(Round round) {
    const std::vector<std::string> own_lists = list_slices(round);
    std::vector<std::string_view> outgoing(ranks_);
    outcome_.attempt([&] { outgoing = pack_slices(round); });
    const std::vector<std::string_view> lists = exchange_lists(own_lists);
    const std::vector<std::string_view> incoming = group_.exchange(outgoing, bytes_in_);
    if (const Window* window = round[self_]) {
      outcome_.attempt([&] { assemble(*window, lists, incoming); });
    }
  }

  std::vector<std::string_view> pack_slices(Round round) {
    std::uint64_t total = 0;
    for (const Window* window : round)
      total += window != nullptr ? window->slice_bytes + crc_bytes : 0;
    char* next = bytes_out_.reserve(total);
    std::vector<std::string_view> messages(ranks_);
    for (std::size_t owner = 0; owner < ranks_; ++owner) {
      if (round[owner] == nullptr || round[owner]->slices.empty()) continue;
      char* begin = next;
      for (const Slice& slice : round[owner]->slices) {
        TensorBytes(transfer_.pieces()[slice.piece].memory)
            .copy_out(slice.positions, next, &copier_);
        next += slice.positions.size();
      }
      copier_.finish();
      for (const char* packed = begin; const Slice& slice : round[owner]->slices) {
        transfer_.note_elements(slice.piece, {packed, slice.positions.size()});
        packed += slice.positions.size();
      }
      messages[owner] = close_message(begin, next, owner);
      next += crc_bytes;
    }
    return messages;
  }

  void assemble(const Window& window, std::span<const std::string_view> lists,
                std::span<const std::string_view> messages) {
    for (std::size_t sender = 0; sender < ranks_; ++sender) {
      if (lists[sender].empty()) continue;
      // The sender has failed, and will say why.
      if (messages[sender].empty()) return;
      Unpacker in(open_message(messages[sender], sender));
      for_each_listed(lists[sender], [&](const Strided& layout, Range positions) {
        layout.scatter(positions, in.take(positions.size()).data(), window_bytes_,
                       window.file_range().begin);
      });
    }
  }

  void distribute(Round round) {
    const std::vector<std::string> own_lists = list_slices(round);
    const std::vector<std::string_view> requests = exchange_lists(own_lists);
    const Window* window = round[self_];

    // Many ranks may want the same bytes, so the replies can take several exchanges.
    std::size_t served = window != nullptr ? 0 : ranks_;
    do {
      std::vector<std::string_view> outgoing(ranks_);
      if (served < ranks_)
        outcome_.attempt([&] { outgoing = pack_replies(*window, requests, served); });
      const std::vector<std::string_view> replies = group_.exchange(outgoing, bytes_in_);
      outcome_.attempt([&] { unpack_replies(round, replies); });
    } while (group_.any(served < ranks_ && !outcome_.failed()));
  }

  /// Serves the ranks from `served` on until the budget is spent, and advances it.
  std::vector<std::string_view> pack_replies(const Window& window,
                                             std::span<const std::string_view> requests,
                                             std::size_t& served) {
    const std::size_t first = served;
    std::uint64_t total = 0;
    for (; served < ranks_ && total < round_budget_bytes; ++served) {
      for_each_listed(requests[served],
                      [&](const Strided&, Range wanted) { total += wanted.size(); });
      total += crc_bytes;
    }

    char* next = bytes_out_.reserve(total);
    std::vector<std::string_view> replies(ranks_);
    for (std::size_t rank = first; rank < served; ++rank) {
      if (requests[rank].empty()) continue;
      char* begin = next;
      for_each_listed(requests[rank], [&](const Strided& layout, Range positions) {
        layout.gather(positions, window_bytes_, next, window.file_range().begin);
        next += positions.size();
      });
      replies[rank] = close_message(begin, next, rank);
      next += crc_bytes;
    }
    return replies;
  }

  void unpack_replies(Round round, std::span<const std::string_view> replies) {
    for (std::size_t owner = 0; owner < ranks_; ++owner) {
      if (replies[owner].empty()) continue;
      Unpacker in(open_message(replies[owner], owner));
      for (const Slice& slice : round[owner]->slices) {
        TensorBytes(transfer_.pieces()[slice.piece].memory)
            .copy_in(slice.positions, in.take(slice.positions.size()).data(), &copier_);
      }
    }
  }

  Group& group_;
  std::size_t ranks_ = static_cast<std::size_t>(group_.size());
  std::size_t self_ = static_cast<std::size_t>(group_.rank());
  const Aggregators& aggregators_;
  const MoveWindows& move_windows_;
  const Announce& announce_;
  Transfer& transfer_;
  std::vector<Window> windows_;
  Outcome outcome_;
  Buffer window_;
  char* window_bytes_ = nullptr;
  Buffer lists_in_;
  Buffer bytes_in_;
  Buffer bytes_out_;
  DeviceCopier copier_;
};

}  // namespace

void move_aggregated(Group& group, const Aggregators& aggregators, const MoveWindows& move_windows,
                     const Announce& announce, Transfer& transfer) {
  Aggregation(group, aggregators, move_windows, announce, transfer).run();
}

}  // namespace relight::detail
