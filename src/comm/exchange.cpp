// The collectives that a Group builds from messages between a few ranks at a time.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/wire.hpp"
#include "comm/group.hpp"

namespace relight::detail {
namespace {

/// In a step, a rank has fewer partners than this. Three steps then serve 32,768 ranks.
constexpr std::int64_t radix = 32;

template <class T>
Group::Message message_of(std::int64_t peer, std::span<T> items) {
  return {static_cast<int>(peer), reinterpret_cast<char*>(items.data()), items.size_bytes()};
}

}  // namespace

/// Step k takes each notice as far as digit k of its distance says, as in Bruck's all-to-all.
std::vector<Group::Notice> Group::deliver(std::vector<Notice> held) {
  const std::int64_t ranks = size_;
  for (std::int64_t stride = 1; stride < ranks; stride *= radix) {
    const auto digits = static_cast<std::size_t>(std::min(radix, (ranks + stride - 1) / stride));
    const auto peer = [&](std::size_t digit, std::int64_t direction) {
      return (rank_ + ranks + (direction * static_cast<std::int64_t>(digit) * stride)) % ranks;
    };
    std::vector<std::vector<Notice>> by_digit(digits);
    for (const Notice& notice : held) {
      const std::int64_t distance = (notice.to - rank_ + ranks) % ranks;
      by_digit[static_cast<std::size_t>(distance / stride % radix)].push_back(notice);
    }
    held = std::move(by_digit[0]);

    // The first notice travels with the count. If there is one step, it is the only one.
    struct Head {
      std::uint64_t count = 0;
      Notice first{};
    };
    std::vector<std::array<Head, 2>> heads(digits);
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (std::size_t digit = 1; digit < digits; ++digit) {
      auto& [sent, received] = heads[digit];
      if (!by_digit[digit].empty()) sent = {by_digit[digit].size(), by_digit[digit].front()};
      sends.push_back(message_of(peer(digit, 1), std::span(&sent, 1)));
      receives.push_back(message_of(peer(digit, -1), std::span(&received, 1)));
    }
    send_receive_together(sends, receives);

    std::size_t count = held.size();
    for (const auto& [sent, received] : heads) count += received.count;
    held.reserve(count);
    sends.clear();
    receives.clear();
    for (std::size_t digit = 1; digit < digits; ++digit) {
      const auto& [sent, received] = heads[digit];
      if (sent.count > 1)
        sends.push_back(message_of(peer(digit, 1), std::span(by_digit[digit]).subspan(1)));
      held.insert(held.end(), received.count, received.first);
      if (received.count > 1)
        receives.push_back(message_of(peer(digit, -1), std::span(held).last(received.count - 1)));
    }
    if (ranks > radix) send_receive_together(sends, receives);
  }
  return held;
}

void Group::send_receive_together(std::span<const Message> sends,
                                  std::span<const Message> receives) {
  std::size_t bytes = 0;
  for (const auto& messages : {sends, receives}) {
    for (const Message& message : messages) bytes += message.size;
  }
  make_room(bytes);
  before_collective();
  send_receive(sends, receives);
}

std::vector<Parcel> Group::exchange(std::span<const Parcel> outgoing, Buffer& storage) {
  std::vector<Notice> notices;
  std::vector<Message> sends;
  std::string_view own;
  for (const auto& [peer, bytes] : outgoing) {
    if (bytes.empty()) continue;
    notices.push_back({rank_, peer, bytes.size()});
    if (peer == rank_) {
      own = bytes;
    } else {
      sends.push_back({peer, const_cast<char*>(bytes.data()), bytes.size()});
    }
  }
  notices = deliver(std::move(notices));
  std::ranges::sort(notices, {}, &Notice::from);

  std::size_t bytes = 0;
  for (const Notice& notice : notices) bytes += notice.from == rank_ ? 0 : notice.bytes;
  char* next = storage.reserve(bytes);
  std::vector<Parcel> incoming;
  std::vector<Message> receives;
  for (const Notice& notice : notices) {
    incoming.push_back(
        {notice.from, notice.from == rank_ ? own : std::string_view(next, notice.bytes)});
    if (notice.from != rank_)
      receives.push_back({notice.from, std::exchange(next, next + notice.bytes), notice.bytes});
  }
  send_receive_together(sends, receives);
  return incoming;
}

std::string Group::collect(std::string bytes, const std::function<void(std::string&)>& shrink) {
  for (std::int64_t stride = 1; stride < size_; stride *= radix) {
    const std::int64_t parent = rank_ - (rank_ % (stride * radix));
    const bool is_child = parent != rank_ && rank_ % stride == 0;
    if (is_child && shrink) shrink(bytes);
    std::array<std::uint64_t, radix> sizes = {bytes.size()};
    std::vector<Message> sends;
    std::vector<Message> receives;
    if (is_child) sends.push_back(message_of(parent, std::span(sizes.data(), 1)));
    for (std::int64_t child = rank_ + stride;
         parent == rank_ && child < std::min<std::int64_t>(size_, rank_ + (stride * radix));
         child += stride)
      receives.push_back(message_of(child, std::span(sizes).subspan(receives.size() + 1, 1)));
    send_receive_together(sends, receives);

    bytes.resize(std::reduce(sizes.begin(), sizes.end()));
    if (is_child) sends[0] = message_of(parent, std::span(bytes));
    for (std::size_t i = 0, at = sizes[0]; i < receives.size(); at += sizes[++i])
      receives[i] = message_of(receives[i].peer, std::span(bytes).subspan(at, sizes[i + 1]));
    for (auto* messages : {&sends, &receives})
      std::erase_if(*messages, [](const Message& message) { return message.size == 0; });
    send_receive_together(sends, receives);
    if (is_child) std::string().swap(bytes);
  }
  return bytes;
}

std::vector<std::string> Group::gather(std::string_view bytes) {
  const std::string all = collect(Packer().put(bytes).take());
  std::vector<std::string> by_rank;
  for (Unpacker in(all); !in.done();) by_rank.emplace_back(in.get_text());
  return by_rank;
}

void Group::sum_before(std::span<std::uint64_t> numbers) {
  std::vector<std::uint64_t> sums(numbers.begin(), numbers.end());
  std::vector<std::uint64_t> earlier(numbers.size());
  std::ranges::fill(numbers, 0);
  make_room(2 * numbers.size_bytes());
  before_collective();
  for (std::int64_t distance = 1; distance < size_; distance *= 2) {
    const Message send = message_of(rank_ + distance, std::span(sums));
    const Message receive = message_of(rank_ - distance, std::span(earlier));
    send_receive({&send, send.peer < size_ ? 1U : 0U}, {&receive, receive.peer >= 0 ? 1U : 0U});
    for (std::size_t i = 0; receive.peer >= 0 && i < numbers.size(); ++i) {
      sums[i] += earlier[i];
      numbers[i] += earlier[i];
    }
  }
}

}  // namespace relight::detail
