#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory.hpp"
#include "comm/call.hpp"
#include "relight/error.hpp"
#include "relight/mpi.hpp"

namespace relight::detail {

class CollectiveIo;
class Worker;

/// Bytes for a rank, or from one.
struct Parcel {
  int peer = 0;
  std::string_view bytes{};
};

/// The few collectives that Relight needs. All ranks call them in the same order. Beyond its own
/// messages, a rank pays in each only by the logarithm of the number of ranks.
class Group {
 public:
  enum class Reduction { max, sum, bit_or, bit_xor };

  /// Collective. Throws UsageError if another rank is in another call.
  static std::unique_ptr<Group> open(const Communicator& comm, const Call& call = {});
  /// The same for a group that its last owner closes.
  static std::shared_ptr<Group> open_shared(const Communicator& comm, const Call& call);

  /// For ranks that are not MPI's.
  static Communicator communicator(int rank, int size,
                                   std::function<std::unique_ptr<Group>()> open);

  Group(int rank, int size) : rank_(rank), size_(size) {}
  /// Never communicates, and so leaks what `close` would have freed.
  virtual ~Group() = default;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool is_root() const { return rank_ == 0; }

  struct Message {
    int peer = 0;
    char* data = nullptr;
    std::size_t size = 0;
  };

  virtual void broadcast_bytes(std::span<char> bytes, int root) = 0;
  virtual void all_reduce(std::span<std::uint64_t> numbers, Reduction reduction) = 0;
  /// Only the peers take part. Between two ranks, messages match in order, and in size.
  virtual void send_receive(std::span<const Message> sends, std::span<const Message> receives) = 0;
  virtual void close() = 0;
  /// Local. Takes what memory the next call needs to move so many bytes, since a rank that finds
  /// none inside a collective can tell nobody.
  virtual void make_room(std::size_t /*bytes*/) {}

  /// Begins a public call, and returns when all ranks have. If they are in different calls, this
  /// throws the same UsageError on all, now and at each later call.
  void enter(const Call& call);
  /// The same without waiting, for a call that needs nothing from the others. A disagreement shows
  /// in the next call, and so does the `flag`.
  void pass(const Call& call, bool flag);
  /// Whether any rank had the flag in the last `pass`. True before the first.
  bool was_flagged();

  /// The same ranks again, for calls from the worker's job, which sleep while they wait. The
  /// owner closes it. Throws UsageError unless the kind of group has that.
  virtual std::unique_ptr<Group> for_background(Worker& worker);
  /// For long work between calls.
  virtual void throw_if_abandoned() const {}

  /// The group on which the ranks agree on failures. See `agreeing`.
  virtual Group& for_agreement() { return *this; }

  /// Null unless these ranks are MPI's.
  [[nodiscard]] virtual const CollectiveIo* collective_io() const { return nullptr; }

  void broadcast(std::string& bytes, int root);
  /// Sends at most one parcel to each rank, and returns in order of rank those that came, but for
  /// empty ones. They point into `storage`, except that a rank's parcel to itself is not copied.
  std::vector<Parcel> exchange(std::span<const Parcel> outgoing, Buffer& storage);
  /// The ranks' bytes one after the other on rank 0, and nothing on the others. They travel up a
  /// tree, and each rank may `shrink` what it passes on.
  std::string collect(std::string bytes, const std::function<void(std::string&)>& shrink = nullptr);
  /// Replaces each number with its sum over the lower ranks.
  void sum_before(std::span<std::uint64_t> numbers);

  bool any(bool flag);
  /// Whether every rank passed the same number.
  bool all_equal(std::uint64_t number);
  /// Every rank's bytes on rank 0, and nothing on the others.
  std::vector<std::string> gather(std::string_view bytes);

 protected:
  /// The maximum over the ranks in two halves, between which other collectives may come. By default
  /// it waits in the second.
  virtual void start_maximum(const CallWords& words) { started_words_ = words; }
  virtual CallWords finish_maximum();
  /// The rest of `open`, once the ranks are known to be in one call.
  virtual void connect() {}
  /// Comes before a `send_receive` that all ranks call.
  virtual void before_collective() {}

 private:
  /// Tells a rank that a parcel is coming.
  struct Notice {
    int from = 0;
    int to = 0;
    std::uint64_t bytes = 0;
  };
  /// Returns those for this rank.
  std::vector<Notice> deliver(std::vector<Notice> held);
  void send_receive_together(std::span<const Message> sends, std::span<const Message> receives);

  void start_call(const Call& call, bool flag);
  bool finish_call();

  int rank_;
  int size_;
  CallWords started_words_{};
  std::optional<Call> unfinished_;
  bool was_flagged_ = true;
  std::optional<std::string> disagreement_;
};

struct ErrorAccess {
  static void mark_as_shared(Error& error) { error.on_every_rank_ = true; }
};

/// Runs the body of a public collective call.
template <class Work>
auto collectively(Work work) {
  try {
    return work();
  } catch (Error& error) {
    ErrorAccess::mark_as_shared(error);
    throw;
  }
}

/// Runs `work` on a group of its own, which is closed if all ranks come out together.
template <class Work>
auto with_group(const Communicator& comm, Call::Kind call, Work work) {
  const std::unique_ptr<Group> group = Group::open(comm, {call});
  try {
    auto result = collectively([&] { return work(*group); });
    group->close();
    return result;
  } catch (const Error&) {
    group->close();
    throw;
  }
}

}  // namespace relight::detail
