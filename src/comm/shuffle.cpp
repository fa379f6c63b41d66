#include "comm/shuffle.hpp"

#include <algorithm>

#include "base/crc.hpp"
#include "base/hash.hpp"
#include "base/wire.hpp"
#include "comm/agreement.hpp"

namespace relight::detail {
namespace {

/// Parcels that are packed one after the other.
class Outbox {
 public:
  /// For the same rank as before, or for one that has had no turn yet.
  Packer& to(int peer) {
    if (starts_.empty() || starts_.back().first != peer)
      starts_.emplace_back(peer, packer_.bytes().size());
    return packer_;
  }

  std::vector<Parcel> send(Group& group, Buffer& storage) const {
    std::vector<Parcel> parcels(starts_.size());
    std::string_view rest = packer_.bytes();
    for (std::size_t i = starts_.size(); i-- > 0; rest = rest.substr(0, starts_[i].second))
      parcels[i] = {starts_[i].first, rest.substr(starts_[i].second)};
    return group.exchange(parcels, storage);
  }

 private:
  Packer packer_;
  std::vector<std::pair<int, std::size_t>> starts_;
};

/// The questions that have come to this rank.
struct Arrivals {
  static constexpr std::uint32_t none = UINT32_MAX;
  struct Arrival {
    std::string_view body;
    int rank = 0;
    std::uint32_t next_on_topic = none;
  };

  explicit Arrivals(std::span<const Parcel> parcels) {
    std::vector<std::uint32_t> lasts;
    for (const auto& [rank, bytes] : parcels) {
      for (Unpacker in(bytes); !in.done();) {
        const auto number = static_cast<std::uint32_t>(all.size());
        if (const auto [topic, is_new] = topics.insert(in.get_brief_text()); is_new) {
          firsts.push_back(number);
          lasts.push_back(number);
        } else {
          all[std::exchange(lasts[topic], number)].next_on_topic = number;
        }
        all.push_back({in.get_brief_text(), rank});
      }
    }
  }

  /// Returns the answers, for each rank in the order of its questions.
  [[nodiscard]] Outbox reduce(const Reducer& reducer) const {
    TextList answers;
    std::vector<std::uint32_t> answer_numbers(all.size());
    std::vector<Asked> asked;
    for (std::size_t topic = 0; topic < topics.size(); ++topic) {
      asked.clear();
      for (std::uint32_t at = firsts[topic]; at != none; at = all[at].next_on_topic) {
        answer_numbers[at] = static_cast<std::uint32_t>(answers.size() + asked.size());
        asked.push_back({all[at].rank, all[at].body});
      }
      reducer(topics[topic], asked);
      for (const Asked& question : asked) answers.add(question.answer);
    }
    Outbox replies;
    for (std::size_t at = 0; at < all.size(); ++at)
      replies.to(all[at].rank).put_brief(answers[answer_numbers[at]]);
    return replies;
  }

  std::vector<Arrival> all;
  TextSet topics;
  std::vector<std::uint32_t> firsts;
};

/// A question's reducer and number.
using Addresses = std::vector<std::pair<int, std::uint32_t>>;

/// In the order in which the questions leave, and their answers come back.
Addresses address(const Questions& questions, int ranks) {
  Addresses addresses;
  addresses.reserve(questions.size());
  for (std::uint32_t i = 0; i < questions.size(); ++i) {
    const std::uint64_t hash = scramble(crc32(questions.topics[i]));
    addresses.emplace_back(static_cast<int>(hash % static_cast<std::uint64_t>(ranks)), i);
  }
  std::ranges::stable_sort(addresses, {}, &Addresses::value_type::first);
  return addresses;
}

/// Returns this rank's replies.
Outbox send_and_reduce(Group& group, Questions& questions, const Addresses& addresses,
                       const Reducer& reducer) {
  Outbox outgoing;
  for (const auto& [owner, i] : addresses)
    outgoing.to(owner).put_brief(questions.topics[i]).put_brief(questions.bodies[i]);
  std::exchange(questions, {});
  Buffer storage;
  const std::vector<Parcel> incoming = outgoing.send(group, storage);
  Outbox replies;
  on_all(group, [&] { replies = Arrivals(incoming).reduce(reducer); });
  return replies;
}

std::vector<std::string> topics_where(Group& group, Questions questions,
                                      const std::function<bool(std::span<Asked>)>& is_chosen) {
  if (!group.any(questions.size() > 0)) return {};
  Packer chosen;
  send_and_reduce(group, questions, address(questions, group.size()),
                  [&](std::string_view topic, std::span<Asked> asked) {
                    if (is_chosen(asked)) chosen.put(topic);
                  });
  std::string all = group.collect(chosen.take());
  group.broadcast(all, 0);
  std::vector<std::string> topics;
  for (Unpacker in(all); !in.done();) topics.emplace_back(in.get_text());
  std::ranges::sort(topics);
  return topics;
}

}  // namespace

TextList ask(Group& group, Questions questions, const Reducer& reducer) {
  if (!group.any(questions.size() > 0)) return {};
  const Addresses addresses = address(questions, group.size());
  const Outbox replies = send_and_reduce(group, questions, addresses, reducer);

  Buffer storage;
  std::vector<std::string_view> in_order(addresses.size());
  for (auto next = addresses.begin(); const Parcel& parcel : replies.send(group, storage)) {
    for (Unpacker in(parcel.bytes); !in.done(); ++next)
      in_order[next->second] = in.get_brief_text();
  }
  TextList answers;
  for (const std::string_view answer : in_order) answers.add(answer);
  return answers;
}

TextList look_up(Group& group, Questions roots_table, const TextList& topics) {
  const std::size_t rows = roots_table.size();
  for (std::size_t i = 0; i < topics.size(); ++i) roots_table.add(topics[i]);
  const TextList answers =
      ask(group, std::move(roots_table), [](std::string_view, std::span<Asked> asked) {
        for (Asked& question : asked.subspan(1)) question.answer = asked.front().body;
      });
  TextList bodies;
  for (std::size_t i = rows; i < answers.size(); ++i) bodies.add(answers[i]);
  return bodies;
}

std::vector<std::string> union_of(Group& group, std::span<const std::string> items) {
  Questions questions;
  for (const std::string& item : items) questions.add(item);
  return topics_where(group, std::move(questions), [](std::span<Asked>) { return true; });
}

std::vector<std::string> disputed_topics(Group& group, Questions questions) {
  return topics_where(group, std::move(questions), [](std::span<Asked> asked) {
    return std::ranges::count(asked, asked.front().body, &Asked::body) < std::ssize(asked);
  });
}

Place place_on_host(Group& group, std::string_view host) {
  Questions own;
  own.add(host);
  const TextList answers = ask(group, std::move(own), [](std::string_view, std::span<Asked> asked) {
    for (int place = 0; Asked& question : asked)
      question.answer = Packer().put(place++).put(static_cast<int>(asked.size())).take();
  });
  Unpacker in(answers[0]);
  return {in.get<int>(), in.get<int>()};
}

}  // namespace relight::detail
