#include "transfer/aggregation.hpp"

#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::detail {
namespace {

constexpr std::size_t crc_bytes = sizeof(std::uint32_t);

/// This rank's errands with one aggregator in one round.
struct Order {
  int aggregator;
  std::span<const Errand> errands;
  /// Where their bytes lie in the file.
  std::string list{};
  std::uint64_t bytes = 0;
};

/// Calls `visit(layout in the file, positions)` for each slice of an order's list.
template <class Visit>
void for_each_listed(std::string_view list, Visit visit) {
  for (Unpacker in(list); !in.done();) {
    const Strided layout = Strided::unpack(in);
    visit(layout, Range{in.get<std::uint64_t>(), in.get<std::uint64_t>()});
  }
}

const Parcel* parcel_from(std::span<const Parcel> parcels, int peer) {
  const auto found = std::ranges::lower_bound(parcels, peer, {}, &Parcel::peer);
  return found != parcels.end() && found->peer == peer ? &*found : nullptr;
}

class Aggregation {
 public:
  Aggregation(Group& group, Transfer& transfer) : group_(group), transfer_(transfer) {}

  void run(const WindowPlan& plan, const MoveWindows& move_windows) {
    if (plan.rounds() == 0) return;
    on_all(group_, [&] {
      if (!plan.windows().empty())
        window_bytes_ = window_.reserve(window_bytes + largest_element_bytes);
    });
    for (std::uint32_t round = 0; round < plan.rounds(); ++round) {
      const std::vector<Order> orders = list_orders(plan.errands_in(round));
      const Window* window = plan.window_in(round);
      if (transfer_.writing()) collect(orders, window);
      move_windows(window, window_bytes_, outcome_);
      if (window != nullptr)
        outcome_.attempt([&] { transfer_.note_window(*window, window_bytes_); });
      if (!transfer_.writing()) distribute(orders, window);
      // Not every round, so that ranks can pack the next while an aggregator still writes.
      if (round % 64 == 63) outcome_.agree(group_);
    }
    outcome_.attempt([&] { copier_.finish(); });
    outcome_.agree(group_);
  }

 private:
  /// A message ends in its own CRC, so that the file's checksums vouch for each holder's copy too.
  [[nodiscard]] Parcel close_message(char* begin, char* end, int receiver) const {
    const auto size = static_cast<std::size_t>(end - begin);
    if (receiver == group_.rank()) return {receiver, {begin, size}};
    const std::uint32_t crc = crc32({begin, size});
    std::memcpy(end, &crc, crc_bytes);
    return {receiver, {begin, size + crc_bytes}};
  }

  [[nodiscard]] std::string_view open_message(const Parcel& parcel) const {
    if (parcel.peer == group_.rank()) return parcel.bytes;
    const std::string_view body = parcel.bytes.substr(0, parcel.bytes.size() - crc_bytes);
    if (Unpacker(parcel.bytes.substr(body.size())).get<std::uint32_t>() != crc32(body)) {
      throw IoError(cat("bytes from rank ", parcel.peer, " changed on their way"));
    }
    return body;
  }

  [[nodiscard]] const TensorView& memory_of(const Errand& errand) const {
    return transfer_.pieces()[errand.slice.piece].memory();
  }

  [[nodiscard]] std::vector<Order> list_orders(std::span<const Errand> errands) const {
    std::vector<Order> orders;
    while (!errands.empty()) {
      const int aggregator = errands.front().aggregator;
      Order order{aggregator,
                  std::ranges::equal_range(errands, aggregator, {}, &Errand::aggregator)};
      Packer list;
      for (const Errand& errand : order.errands) {
        const Piece& piece = transfer_.pieces()[errand.slice.piece];
        piece.in_file(transfer_.region_of(piece)).pack(list);
        list.put(errand.slice.positions.begin).put(errand.slice.positions.end);
        order.bytes += errand.slice.positions.size();
      }
      order.list = list.take();
      errands = errands.subspan(order.errands.size());
      orders.push_back(std::move(order));
    }
    return orders;
  }

  std::vector<Parcel> exchange_lists(std::span<const Order> orders) {
    std::vector<Parcel> lists;
    for (const Order& order : orders) lists.push_back({order.aggregator, order.list});
    return group_.exchange(lists, lists_in_);
  }

  void collect(std::span<const Order> orders, const Window* window) {
    std::vector<Parcel> outgoing;
    outcome_.attempt([&] { outgoing = pack_slices(orders); });
    const std::vector<Parcel> lists = exchange_lists(orders);
    const std::vector<Parcel> incoming = group_.exchange(outgoing, bytes_in_);
    if (window != nullptr) outcome_.attempt([&] { assemble(*window, lists, incoming); });
  }

  std::vector<Parcel> pack_slices(std::span<const Order> orders) {
    std::uint64_t total = 0;
    for (const Order& order : orders) total += order.bytes + crc_bytes;
    char* next = bytes_out_.reserve(total);
    std::vector<Parcel> messages;
    for (const Order& order : orders) {
      char* begin = next;
      for (const Errand& errand : order.errands) {
        TensorBytes(memory_of(errand)).copy_out(errand.slice.positions, next, &copier_);
        next += errand.slice.positions.size();
      }
      copier_.finish();
      for (const char* packed = begin; const Errand& errand : order.errands) {
        transfer_.note_elements(errand.slice.piece, {packed, errand.slice.positions.size()});
        packed += errand.slice.positions.size();
      }
      messages.push_back(close_message(begin, next, order.aggregator));
      next += crc_bytes;
    }
    return messages;
  }

  void assemble(const Window& window, std::span<const Parcel> lists,
                std::span<const Parcel> messages) {
    for (const Parcel& list : lists) {
      const Parcel* message = parcel_from(messages, list.peer);
      // The sender has failed, and will say why.
      if (message == nullptr) return;
      Unpacker in(open_message(*message));
      for_each_listed(list.bytes, [&](const Strided& layout, Range positions) {
        layout.scatter(positions, in.take(positions.size()).data(), window_bytes_, window.start());
      });
    }
  }

  void distribute(std::span<const Order> orders, const Window* window) {
    const std::vector<Parcel> requests = exchange_lists(orders);
    // Many ranks may want the same bytes, so the replies can take several exchanges.
    std::span<const Parcel> waiting = requests;
    do {
      std::vector<Parcel> outgoing;
      if (window != nullptr) outcome_.attempt([&] { outgoing = pack_replies(*window, waiting); });
      const std::vector<Parcel> replies = group_.exchange(outgoing, bytes_in_);
      outcome_.attempt([&] { unpack_replies(orders, replies); });
    } while (group_.any(window != nullptr && !waiting.empty() && !outcome_.failed()));
  }

  /// Serves requests until the budget is spent, and takes them off `waiting`.
  std::vector<Parcel> pack_replies(const Window& window, std::span<const Parcel>& waiting) {
    std::size_t served = 0;
    std::uint64_t total = 0;
    for (; served < waiting.size() && total < round_budget_bytes; ++served) {
      for_each_listed(waiting[served].bytes,
                      [&](const Strided&, Range wanted) { total += wanted.size(); });
      total += crc_bytes;
    }

    char* next = bytes_out_.reserve(total);
    std::vector<Parcel> replies;
    for (const Parcel& request : waiting.first(served)) {
      char* begin = next;
      for_each_listed(request.bytes, [&](const Strided& layout, Range positions) {
        layout.gather(positions, window_bytes_, next, window.start());
        next += positions.size();
      });
      replies.push_back(close_message(begin, next, request.peer));
      next += crc_bytes;
    }
    waiting = waiting.subspan(served);
    return replies;
  }

  void unpack_replies(std::span<const Order> orders, std::span<const Parcel> replies) {
    for (const Order& order : orders) {
      const Parcel* reply = parcel_from(replies, order.aggregator);
      if (reply == nullptr) continue;
      Unpacker in(open_message(*reply));
      for (const Errand& errand : order.errands) {
        const Range positions = errand.slice.positions;
        TensorBytes(memory_of(errand))
            .copy_in(positions, in.take(positions.size()).data(), &copier_);
      }
    }
  }

  Group& group_;
  Transfer& transfer_;
  Outcome outcome_;
  Buffer window_;
  char* window_bytes_ = nullptr;
  Buffer lists_in_;
  Buffer bytes_in_;
  Buffer bytes_out_;
  DeviceCopier copier_;
};

}  // namespace

void move_aggregated(Group& group, const WindowPlan& plan, const MoveWindows& move_windows,
                     Transfer& transfer) {
  Aggregation(group, transfer).run(plan, move_windows);
}

}  // namespace relight::detail
