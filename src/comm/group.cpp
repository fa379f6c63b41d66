#include "comm/group.hpp"

#include <array>
#include <cstring>
#include <map>
#include <utility>

#include "base/worker.hpp"

namespace relight {
namespace detail {
namespace {

/// Kept from call to call, since each has a thread.
WaitReporter& reporter_of(int rank) {
  thread_local std::map<int, WaitReporter> reporters;
  return reporters.try_emplace(rank, rank).first->second;
}

class SoloGroup final : public Group {
 public:
  explicit SoloGroup(const Worker* worker = nullptr) : Group(0, 1), worker_(worker) {}

  void broadcast_bytes(std::span<char> /*bytes*/, int /*root*/) override {}
  void all_reduce(std::span<std::uint64_t> /*numbers*/, Reduction /*reduction*/) override {
    throw_if_abandoned();
  }
  void send_receive(std::span<const Message> sends, std::span<const Message> receives) override {
    for (std::size_t i = 0; i < sends.size(); ++i)
      std::memcpy(receives[i].data, sends[i].data, sends[i].size);
  }
  void close() override {}

  std::unique_ptr<Group> for_background(Worker& worker) override {
    return std::make_unique<SoloGroup>(&worker);
  }
  void throw_if_abandoned() const override {
    if (worker_ != nullptr) worker_->throw_if_abandoned();
  }

 private:
  const Worker* worker_;
};

}  // namespace

std::shared_ptr<Group> Group::open_shared(const Communicator& comm, const Call& call) {
  return {open(comm, call).release(), [](Group* group) {
            const std::unique_ptr<Group> owned(group);
            group->close();
          }};
}

Communicator Group::communicator(int rank, int size, std::function<std::unique_ptr<Group>()> open) {
  Communicator comm;
  comm.rank_ = rank;
  comm.size_ = size;
  comm.open_ = std::move(open);
  return comm;
}

std::unique_ptr<Group> Group::open(const Communicator& comm, const Call& call) {
  std::unique_ptr<Group> group = comm.open_();
  collectively([&] { group->enter(call); });
  group->connect();
  return group;
}

void Group::start_call(const Call& call, bool flag) {
  // The first call on a communicator connects the ranks, and so may wait here.
  const WaitReporter::Wait waiting(reporter_of(rank_), call);
  start_maximum(words_of(call, rank_, flag));
  unfinished_ = call;
}

CallWords Group::finish_maximum() {
  all_reduce(started_words_, Reduction::max);
  return started_words_;
}

bool Group::finish_call() {
  const WaitReporter::Wait waiting(reporter_of(rank_),
                                   std::exchange(unfinished_, std::nullopt).value_or(Call()));
  const CallWords reduced = finish_maximum();
  try {
    return check_calls(reduced);
  } catch (const UsageError& error) {
    disagreement_ = error.what();
    throw;
  }
}

bool Group::was_flagged() {
  if (disagreement_) throw UsageError(*disagreement_);
  if (unfinished_) was_flagged_ = finish_call();
  return was_flagged_;
}

void Group::enter(const Call& call) {
  if (size_ == 1) return;
  was_flagged();
  start_call(call, false);
  finish_call();
}

void Group::pass(const Call& call, bool flag) {
  if (size_ == 1) return;
  was_flagged();
  start_call(call, flag);
}

std::unique_ptr<Group> Group::for_background(Worker& /*worker*/) {
  throw UsageError("this kind of communicator cannot save in the background");
}

void Group::broadcast(std::string& bytes, int root) {
  std::uint64_t size = bytes.size();
  broadcast_bytes({reinterpret_cast<char*>(&size), sizeof size}, root);
  bytes.resize(size);
  if (size > 0) broadcast_bytes(bytes, root);
}

bool Group::any(bool flag) {
  std::uint64_t number = flag ? 1 : 0;
  all_reduce({&number, 1}, Reduction::max);
  return number != 0;
}

bool Group::all_equal(std::uint64_t number) {
  std::array bits = {number, ~number};
  all_reduce(bits, Reduction::bit_or);
  return (bits[0] & bits[1]) == 0;
}

}  // namespace detail

Communicator Communicator::solo() {
  return detail::Group::communicator(0, 1, [] { return std::make_unique<detail::SoloGroup>(); });
}

}  // namespace relight
