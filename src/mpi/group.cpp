#include "mpi/group.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "base/worker.hpp"
#include "mpi/collective.hpp"

namespace relight::detail {
namespace {

using Requests = std::vector<MPI_Request>;

/// MPI counts are ints.
constexpr std::size_t largest_message = std::size_t{1} << 30;

template <class Visit>
void for_each_part(std::size_t size, Visit visit) {
  for (std::size_t at = 0; at < size; at += largest_message) {
    visit(at, static_cast<int>(std::min(largest_message, size - at)));
  }
}

MPI_Op to_mpi(Group::Reduction reduction) {
  switch (reduction) {
    case Group::Reduction::max:
      return MPI_MAX;
    case Group::Reduction::sum:
      return MPI_SUM;
    case Group::Reduction::bit_or:
      return MPI_BOR;
    case Group::Reduction::bit_xor:
      break;
  }
  return MPI_BXOR;
}

void post_messages(MPI_Comm comm, std::span<const Group::Message> sends,
                   std::span<const Group::Message> receives, Requests& requests) {
  const auto post = [&](std::span<const Group::Message> messages, auto call) {
    for (const Group::Message& message : messages) {
      for_each_part(message.size, [&](std::size_t at, int count) {
        call(message.data + at, count, MPI_BYTE, message.peer, 0, comm, &requests.emplace_back());
      });
    }
  };
  post(receives, MPI_Irecv);
  post(sends, MPI_Isend);
}

/// Never blocks in MPI, which would spin, and could not be abandoned. An abandoned request may
/// touch its buffer at any later time, so all bytes pass through one that can be leaked.
class BackgroundGroup final : public Group {
 public:
  BackgroundGroup(const Group& parent, MPI_Comm parent_comm, Worker& worker)
      : Group(parent.rank(), parent.size()), worker_(worker) {
    MPI_Comm_dup(parent_comm, &comm_);
    int level = 0;
    MPI_Query_thread(&level);
    may_call_mpi_ = level == MPI_THREAD_MULTIPLE;
  }
  ~BackgroundGroup() override {
    if (!requests_.empty()) buffer_.leak();
  }

  void broadcast_bytes(std::span<char> bytes, int root) override {
    on_copy(bytes, [&](char* copy) {
      for_each_part(bytes.size(), [&](std::size_t at, int count) {
        MPI_Ibcast(copy + at, count, MPI_BYTE, root, comm_, &requests_.emplace_back());
      });
    });
  }

  void all_reduce(std::span<std::uint64_t> numbers, Reduction reduction) override {
    on_copy(numbers, [&](std::uint64_t* copy) {
      for_each_part(numbers.size(), [&](std::size_t at, int count) {
        MPI_Iallreduce(MPI_IN_PLACE, copy + at, count, MPI_UINT64_T, to_mpi(reduction), comm_,
                       &requests_.emplace_back());
      });
    });
  }

  void send_receive(std::span<const Message> sends, std::span<const Message> receives) override {
    std::vector<Message> copies(sends.begin(), sends.end());
    copies.insert(copies.end(), receives.begin(), receives.end());
    if (copies.empty()) return;
    std::size_t total = 0;
    for (const Message& message : copies) total += message.size;
    char* next = reserve(total);
    for (Message& message : copies) message.data = std::exchange(next, next + message.size);

    const auto outgoing = std::span(copies).first(sends.size());
    const auto incoming = std::span(copies).last(receives.size());
    for (std::size_t i = 0; i < sends.size(); ++i)
      std::memcpy(outgoing[i].data, sends[i].data, sends[i].size);
    complete([&] { post_messages(comm_, outgoing, incoming, requests_); });
    for (std::size_t i = 0; i < receives.size(); ++i)
      std::memcpy(receives[i].data, incoming[i].data, receives[i].size);
  }

  void close() override { MPI_Comm_free(&comm_); }
  void make_room(std::size_t bytes) override { reserve(bytes); }
  void throw_if_abandoned() const override { worker_.throw_if_abandoned(); }

 private:
  char* reserve(std::size_t bytes) {
    throw_if_abandoned();
    return buffer_.reserve(bytes);
  }

  template <class T, class Post>
  void on_copy(std::span<T> items, Post post) {
    if (items.empty()) return;
    T* copy = reinterpret_cast<T*>(reserve(items.size_bytes()));
    std::ranges::copy(items, copy);
    complete([&] { post(copy); });
    std::copy_n(copy, items.size(), items.begin());
  }

  void complete(const std::function<void()>& post) {
    const Worker::Step step = [&] {
      if (requests_.empty()) post();
      int done = 0;
      MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE);
      if (done != 0) requests_.clear();
      return done != 0;
    };
    may_call_mpi_ ? worker_.poll(step) : worker_.delegate(step);
  }

  Worker& worker_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  bool may_call_mpi_ = false;
  Requests requests_;
  Buffer buffer_;
};

MPI_Comm private_copy(MPI_Comm comm, int rank) {
  MPI_Comm copy = MPI_COMM_NULL;
  // A split, unlike a duplicate, drops the topology, on which some MPI-IO versions misplace data.
  check_mpi(MPI_Comm_split(comm, 0, rank, &copy), "MPI_Comm_split");
  // Ranks cannot agree on an error once their messages fail; going on would hang the others.
  check_mpi(MPI_Comm_set_errhandler(copy, MPI_ERRORS_ARE_FATAL), "MPI_Comm_set_errhandler");
  return copy;
}

using SharedComm = std::shared_ptr<MPI_Comm>;

SharedComm shared_copy(MPI_Comm comm, int rank) {
  return {new MPI_Comm(private_copy(comm, rank)), [](MPI_Comm* copy) {
            if (!mpi_was_finalized()) MPI_Comm_free(copy);
            delete copy;
          }};
}

/// The copy of `comm` on which all groups begin their calls, so that a rank in `relight::save`
/// meets one that is in a Run's `end_step`. Calls from other threads are in no order with these.
SharedComm comm_for_calls(MPI_Comm comm, int rank) {
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  if (is_main == 0) return shared_copy(comm, rank);
  static const int key = [] {
    const auto forget = [](MPI_Comm owner, int, void* held, void*) {
      // That of the world goes inside MPI_Finalize, where nothing may be freed any more.
      if (owner != MPI_COMM_WORLD) static_cast<SharedComm*>(held)->reset();
      return MPI_SUCCESS;
    };
    int made = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &made, nullptr);
    return made;
  }();
  SharedComm* held = nullptr;
  int found = 0;
  MPI_Comm_get_attr(comm, key, static_cast<void*>(&held), &found);
  // Never destroyed, since MPI may outlive the program's statics.
  static auto* const all = new std::deque<SharedComm>;
  if (found == 0) MPI_Comm_set_attr(comm, key, held = &all->emplace_back(shared_copy(comm, rank)));
  return *held;
}

class MpiGroup final : public Group {
 public:
  MpiGroup(MPI_Comm users, int rank, int size) : Group(rank, size), users_(users) {}
  ~MpiGroup() override {
    if (request_ != MPI_REQUEST_NULL) words_buffer_.leak();
  }

  void broadcast_bytes(std::span<char> bytes, int root) override {
    for_each_part(bytes.size(), [&](std::size_t at, int count) {
      MPI_Bcast(&bytes[at], count, MPI_BYTE, root, comm_);
    });
  }

  void all_reduce(std::span<std::uint64_t> numbers, Reduction reduction) override {
    for_each_part(numbers.size(), [&](std::size_t at, int count) {
      MPI_Allreduce(MPI_IN_PLACE, &numbers[at], count, MPI_UINT64_T, to_mpi(reduction), comm_);
    });
  }

  void send_receive(std::span<const Message> sends, std::span<const Message> receives) override {
    Requests requests;
    post_messages(comm_, sends, receives, requests);
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  }

  void close() override {
    if (mpi_was_finalized()) return;
    MPI_Wait(&request_, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm_);
  }

  std::unique_ptr<Group> for_background(Worker& worker) override {
    return std::make_unique<BackgroundGroup>(*this, comm_, worker);
  }

  [[nodiscard]] const CollectiveIo* collective_io() const override { return &io_; }

 protected:
  void start_maximum(const CallWords& words) override {
    if (!calls_) calls_ = comm_for_calls(users_, rank());
    *words_ = words;
    MPI_Iallreduce(MPI_IN_PLACE, words_, static_cast<int>(words.size()), MPI_UINT64_T, MPI_MAX,
                   *calls_, &request_);
  }

  CallWords finish_maximum() override {
    MPI_Wait(&request_, MPI_STATUS_IGNORE);
    return *words_;
  }

  void connect() override {
    comm_ = private_copy(calls_ ? *calls_ : users_, rank());
    io_ = MpiIo(comm_);
  }

 private:
  /// Not to be used after `connect`, since the caller may free it.
  MPI_Comm users_;
  SharedComm calls_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  MpiIo io_{MPI_COMM_NULL};
  MPI_Request request_ = MPI_REQUEST_NULL;
  Buffer words_buffer_;
  CallWords* words_ = reinterpret_cast<CallWords*>(words_buffer_.reserve(sizeof(CallWords)));
};

}  // namespace

std::unique_ptr<Group> open_mpi_group(MPI_Comm comm) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  return std::make_unique<MpiGroup>(comm, rank, size);
}

}  // namespace relight::detail
