#include "comm/agreement.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"

namespace relight::detail {
namespace {

/// Wherever a rank fails, the others next come to an agreement, in which it can meet them.
class AgreeingGroup final : public Group {
 public:
  explicit AgreeingGroup(Group& inner) : Group(inner.rank(), inner.size()), inner_(inner) {}

  void broadcast_bytes(std::span<char> bytes, int root) override {
    make_room(bytes.size());
    before_collective();
    inner_.broadcast_bytes(bytes, root);
  }
  void all_reduce(std::span<std::uint64_t> numbers, Reduction reduction) override {
    make_room(numbers.size_bytes());
    before_collective();
    inner_.all_reduce(numbers, reduction);
  }
  void send_receive(std::span<const Message> sends, std::span<const Message> receives) override {
    inner_.send_receive(sends, receives);
  }
  void close() override {}
  void make_room(std::size_t bytes) override { inner_.make_room(bytes); }
  void throw_if_abandoned() const override { inner_.throw_if_abandoned(); }
  Group& for_agreement() override { return inner_; }
  [[nodiscard]] const CollectiveIo* collective_io() const override {
    return inner_.collective_io();
  }

 private:
  void before_collective() override { Outcome().agree(inner_); }

  Group& inner_;
};

}  // namespace

void Outcome::agree(Group& ranks) const {
  Group& group = ranks.for_agreement();
  // The maximum is the first kind and, within it, the lowest rank. Zero is success.
  constexpr std::uint64_t top = std::uint64_t{1} << 62;
  std::uint64_t vote = 0;
  if (failure_) {
    vote = top - (static_cast<std::uint64_t>(failure_->kind) << 32) -
           static_cast<std::uint64_t>(group.rank());
  }
  group.all_reduce({&vote, 1}, Group::Reduction::max);
  if (vote == 0) return;

  const auto rank = static_cast<int>((top - vote) & 0xffffffff);
  std::string message = failure_ ? failure_->message : "";
  group.broadcast(message, rank);
  if (group.size() > 1) message = cat("rank ", rank, ": ", message);
  Failure{static_cast<Failure::Kind>((top - vote) >> 32), message, rank}.raise();
}

void on_all(Group& group, const std::function<void()>& work) {
  Outcome outcome;
  outcome.attempt(work);
  outcome.agree(group);
}

void on_root(Group& group, const std::function<void()>& work) {
  on_all(group, [&] {
    if (group.is_root()) work();
  });
}

std::string from_root(Group& group, const std::function<std::string()>& work) {
  std::string result;
  on_root(group, [&] { result = work(); });
  group.broadcast(result, 0);
  return result;
}

void agreeing(Group& group, const std::function<void(Group&)>& work) {
  AgreeingGroup ranks(group.for_agreement());
  Outcome outcome;
  try {
    work(ranks);
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    outcome.attempt([] { throw; });
  }
  outcome.agree(group);
}

void require_same(Group& group, std::string_view encoded, std::string_view what) {
  if (!group.all_equal(mix(0, encoded))) {
    throw UsageError(cat("every rank must pass the same ", what));
  }
}

}  // namespace relight::detail
