#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/texts.hpp"
#include "comm/group.hpp"

// Ranks must settle things about each entry: who holds which box, whether copies are equal. If rank
// 0 did that, it would pay for ranks times entries. So, as in MapReduce's shuffle, each topic goes
// to a rank chosen by its hash, and each rank pays for about as many questions as it asks.
// All of it is collective.
namespace relight::detail {

struct Questions {
  TextList topics;
  TextList bodies;

  void add(std::string_view topic, std::string_view body = {}) {
    topics.add(topic);
    bodies.add(body);
  }
  [[nodiscard]] std::size_t size() const { return topics.size(); }
};

/// A question as its reducer sees it. The reducer may fill in the answer.
struct Asked {
  int rank = 0;
  std::string_view body{};
  std::string answer{};
};

/// Gets all questions on a topic, in order of rank, and those of one rank in their order.
using Reducer = std::function<void(std::string_view topic, std::span<Asked>)>;

/// Returns the answers in the order of the questions. What a reducer throws is thrown on every
/// rank.
TextList ask(Group& group, Questions questions, const Reducer& reducer);

/// For each of this rank's `topics`, the body that it has in `roots_table`, which is empty on the
/// other ranks.
TextList look_up(Group& group, Questions roots_table, const TextList& topics);

/// The sorted union of the ranks' items.
std::vector<std::string> union_of(Group& group, std::span<const std::string> items);

/// The sorted topics on which the bodies are not all equal.
std::vector<std::string> disputed_topics(Group& group, Questions questions);

struct Place {
  int rank = 0;
  int size = 1;
};
/// Among the ranks that name the same host.
Place place_on_host(Group& group, std::string_view host);

}  // namespace relight::detail
