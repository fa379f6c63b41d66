#include "comm/mpi_group.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/worker.hpp"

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

  void all_to_all(std::span<std::uint64_t> numbers) override {
    std::vector<std::uint64_t> both(numbers.begin(), numbers.end());
    both.resize(2 * numbers.size());
    on_copy(std::span(both), [&](std::uint64_t* copy) {
      MPI_Ialltoall(copy, 1, MPI_UINT64_T, copy + numbers.size(), 1, MPI_UINT64_T, comm_,
                    &requests_.emplace_back());
    });
    std::ranges::copy(std::span(both).last(numbers.size()), numbers.begin());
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

class MpiGroup final : public Group {
 public:
  MpiGroup(MPI_Comm comm, int rank, int size) : Group(rank, size), comm_(comm) {}
  ~MpiGroup() override {
    if (any_request_ != MPI_REQUEST_NULL) any_buffer_.leak();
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

  void all_to_all(std::span<std::uint64_t> numbers) override {
    const std::vector<std::uint64_t> sent(numbers.begin(), numbers.end());
    MPI_Alltoall(sent.data(), 1, MPI_UINT64_T, numbers.data(), 1, MPI_UINT64_T, comm_);
  }

  void send_receive(std::span<const Message> sends, std::span<const Message> receives) override {
    Requests requests;
    post_messages(comm_, sends, receives, requests);
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  }

  void start_any(bool flag) override {
    *any_flag_ = flag ? 1 : 0;
    MPI_Iallreduce(MPI_IN_PLACE, any_flag_, 1, MPI_BYTE, MPI_BOR, comm_, &any_request_);
  }

  bool finish_any() override {
    MPI_Wait(&any_request_, MPI_STATUS_IGNORE);
    return *any_flag_ != 0;
  }

  void close() override {
    MPI_Wait(&any_request_, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm_);
  }

  std::unique_ptr<Group> for_background(Worker& worker) override {
    return std::make_unique<BackgroundGroup>(*this, comm_, worker);
  }

  [[nodiscard]] std::optional<MPI_Comm> mpi_comm() const override { return comm_; }

 private:
  MPI_Comm comm_;
  MPI_Request any_request_ = MPI_REQUEST_NULL;
  Buffer any_buffer_;
  char* any_flag_ = any_buffer_.reserve(1);
};

}  // namespace

std::unique_ptr<Group> open_mpi_group(MPI_Comm comm) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  MPI_Comm copy = MPI_COMM_NULL;
  // A split, unlike a duplicate, drops the topology, on which some MPI-IO versions misplace data.
  check_mpi(MPI_Comm_split(comm, 0, rank, &copy), "MPI_Comm_split");
  // Ranks cannot agree on an error once their messages fail; going on would hang the others.
  check_mpi(MPI_Comm_set_errhandler(copy, MPI_ERRORS_ARE_FATAL), "MPI_Comm_set_errhandler");
  return std::make_unique<MpiGroup>(copy, rank, size);
}

}  // namespace relight::detail
