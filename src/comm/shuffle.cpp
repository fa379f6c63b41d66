#include "comm/shuffle.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "base/crc.hpp"
#include "base/hash.hpp"
#include "base/wire.hpp"
#include "comm/agreement.hpp"

namespace relight::detail {
namespace {

std::size_t owner_of(std::string_view topic, std::size_t ranks) {
  return scramble(crc32(topic)) % ranks;
}

std::vector<Unpacker> exchange(Group& group, const std::vector<Packer>& outgoing, Buffer& storage) {
  std::vector<std::string_view> views;
  views.reserve(outgoing.size());
  for (const Packer& message : outgoing) views.emplace_back(message.bytes());
  const std::vector<std::string_view> incoming = group.exchange(views, storage);
  return {incoming.begin(), incoming.end()};
}

/// Reduces the questions that came in. Fills `replies` by rank and returns the findings.
std::string reduce_arrivals(std::vector<Unpacker>& incoming, const Reducer& reducer,
                            std::vector<Packer>& replies) {
  struct Arrival {
    std::size_t topic;
    std::size_t position;
  };
  std::unordered_map<std::string_view, std::size_t> topic_numbers;
  std::vector<std::string_view> topics;
  std::vector<std::vector<Asked>> asked;
  std::vector<Arrival> arrivals;
  for (std::size_t rank = 0; rank < incoming.size(); ++rank) {
    while (!incoming[rank].done()) {
      const auto [known, is_new] = topic_numbers.emplace(incoming[rank].get_text(), topics.size());
      if (is_new) {
        topics.push_back(known->first);
        asked.emplace_back();
      }
      arrivals.push_back({known->second, asked[known->second].size()});
      asked[known->second].push_back({static_cast<int>(rank), incoming[rank].get_text()});
    }
  }

  Packer findings;
  for (std::size_t i = 0; i < topics.size(); ++i) {
    if (const auto finding = reducer(topics[i], asked[i])) findings.put(topics[i]).put(*finding);
  }
  for (const Arrival& arrival : arrivals) {
    const Asked& question = asked[arrival.topic][arrival.position];
    replies[static_cast<std::size_t>(question.rank)].put(question.answer);
  }
  return findings.take();
}

std::vector<std::string> topics_of(const Reduced& reduced) {
  const auto topics = std::views::keys(reduced.findings);
  return {topics.begin(), topics.end()};
}

}  // namespace

Reduced shuffle_reduce(Group& group, std::span<const Question> questions, const Reducer& reducer) {
  if (!group.any(!questions.empty())) return {};
  const auto ranks = static_cast<std::size_t>(group.size());
  std::vector<Packer> outgoing(ranks);
  for (const Question& question : questions) {
    outgoing[owner_of(question.topic, ranks)].put(question.topic).put(question.body);
  }
  Buffer storage;
  std::vector<Unpacker> incoming = exchange(group, outgoing, storage);

  std::vector<Packer> replies(ranks);
  std::string own_findings;
  on_all(group, [&] { own_findings = reduce_arrivals(incoming, reducer, replies); });

  Reduced reduced;
  incoming = exchange(group, replies, storage);
  reduced.answers.reserve(questions.size());
  for (const Question& question : questions) {
    reduced.answers.emplace_back(incoming[owner_of(question.topic, ranks)].get_text());
  }

  std::string all_findings;
  for (const std::string& part : group.gather(own_findings)) all_findings += part;
  group.broadcast(all_findings, 0);
  for (Unpacker in(all_findings); !in.done();) {
    const std::string_view topic = in.get_text();
    reduced.findings.emplace(topic, in.get_text());
  }
  return reduced;
}

std::vector<std::string> union_of(Group& group, std::span<const std::string> items) {
  std::vector<Question> questions;
  questions.reserve(items.size());
  for (const std::string& item : items) questions.push_back({item});
  return topics_of(shuffle_reduce(
      group, questions, [](std::string_view, std::span<Asked>) { return std::string(); }));
}

std::vector<std::string> disputed_topics(Group& group, std::span<const Question> questions) {
  const auto reducer = [](std::string_view, std::span<Asked> asked) -> std::optional<std::string> {
    const auto agrees = [&](const Asked& other) { return other.body == asked.front().body; };
    if (std::ranges::all_of(asked, agrees)) return std::nullopt;
    return std::string();
  };
  return topics_of(shuffle_reduce(group, questions, reducer));
}

}  // namespace relight::detail
