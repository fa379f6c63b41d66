#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/group.hpp"

// Ranks must settle things about each entry: who holds which box, whether copies are equal. If rank
// 0 did that, it would pay for ranks times entries. So, as in MapReduce's shuffle, each topic goes
// to a rank chosen by its hash, and each rank pays for about as many questions as it asks.
namespace relight::detail {

struct Question {
  std::string topic;
  std::string body{};
};

/// A question as its reducer sees it. The reducer may fill in the answer.
struct Asked {
  int rank = 0;
  std::string_view body{};
  std::string answer{};
};

/// Gets all questions on a topic, in order of rank. May return a finding for all ranks to know.
using Reducer = std::function<std::optional<std::string>(std::string_view, std::span<Asked>)>;

struct Reduced {
  /// In the order of this rank's questions.
  std::vector<std::string> answers;
  /// By topic. The same on every rank.
  std::map<std::string, std::string, std::less<>> findings;
};

/// Collective. What a reducer throws is thrown on every rank.
Reduced shuffle_reduce(Group& group, std::span<const Question> questions, const Reducer& reducer);

/// Collective. The sorted union of the ranks' items.
std::vector<std::string> union_of(Group& group, std::span<const std::string> items);

/// Collective. The sorted topics on which the bodies are not all equal.
std::vector<std::string> disputed_topics(Group& group, std::span<const Question> questions);

}  // namespace relight::detail
