#include <algorithm>
#include <array>
#include <exception>
#include <numeric>

#include "base/text.hpp"
#include "comm/group.hpp"

namespace relight {
namespace detail {
namespace {

/// MPI counts are ints.
constexpr std::size_t largest_message = std::size_t{1} << 30;

void check(int code, std::string_view call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw IoError(cat(call, " failed: ", text.data()));
}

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

class MpiGroup final : public Group {
 public:
  MpiGroup(MPI_Comm parent, int rank, int size) : Group(rank, size) {
    // A split, unlike a duplicate, drops the topology, on which some MPI-IO versions misplace data.
    check(MPI_Comm_split(parent, 0, rank, &comm_), "MPI_Comm_split");
    // Ranks cannot agree on an error once their messages fail; going on would hang the others.
    check(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_ARE_FATAL), "MPI_Comm_set_errhandler");
  }

  void broadcast(std::string& bytes, int root) override {
    std::uint64_t size = bytes.size();
    MPI_Bcast(&size, 1, MPI_UINT64_T, root, comm_);
    bytes.resize(size);
    for_each_part(size, [&](std::size_t at, int count) {
      MPI_Bcast(bytes.data() + at, count, MPI_BYTE, root, comm_);
    });
  }

  void all_reduce(std::span<std::uint64_t> numbers, Reduction reduction) override {
    for_each_part(numbers.size(), [&](std::size_t at, int count) {
      MPI_Allreduce(MPI_IN_PLACE, &numbers[at], count, MPI_UINT64_T, to_mpi(reduction), comm_);
    });
  }

  std::vector<std::string_view> exchange(std::span<const std::string_view> outgoing,
                                         Buffer& storage) override {
    const auto self = static_cast<std::size_t>(rank());
    std::vector<std::uint64_t> sending(outgoing.size());
    std::ranges::transform(outgoing, sending.begin(), &std::string_view::size);
    sending[self] = 0;
    std::vector<std::uint64_t> receiving(outgoing.size());
    MPI_Alltoall(sending.data(), 1, MPI_UINT64_T, receiving.data(), 1, MPI_UINT64_T, comm_);

    char* free_space = storage.reserve(std::reduce(receiving.begin(), receiving.end()));
    std::vector<std::string_view> incoming(outgoing.size());
    std::vector<MPI_Request> requests;
    for (std::size_t peer = 0; peer < outgoing.size(); ++peer) {
      incoming[peer] = {free_space, receiving[peer]};
      for_each_part(receiving[peer], [&](std::size_t at, int count) {
        MPI_Irecv(free_space + at, count, MPI_BYTE, static_cast<int>(peer), 0, comm_,
                  &requests.emplace_back());
      });
      free_space += receiving[peer];
    }
    for (std::size_t peer = 0; peer < outgoing.size(); ++peer) {
      for_each_part(sending[peer], [&](std::size_t at, int count) {
        MPI_Isend(&outgoing[peer][at], count, MPI_BYTE, static_cast<int>(peer), 0, comm_,
                  &requests.emplace_back());
      });
    }
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    incoming[self] = outgoing[self];
    return incoming;
  }

  void close() override { MPI_Comm_free(&comm_); }

  [[nodiscard]] std::optional<MPI_Comm> mpi_comm() const override { return comm_; }

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
};

bool mpi_was_initialized() {
  int initialized = 0;
  MPI_Initialized(&initialized);
  return initialized != 0;
}

bool mpi_was_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

}  // namespace

std::string mpi_library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string_view version = text.data();
  return std::string(version.substr(0, version.find_first_of(",\n")));
}

}  // namespace detail

Communicator::Communicator(MPI_Comm comm) {
  if (!detail::mpi_was_initialized() || detail::mpi_was_finalized()) {
    throw UsageError("MPI is not running: create a relight::MpiSession or call MPI_Init first");
  }
  if (comm == MPI_COMM_NULL) throw UsageError("the communicator is MPI_COMM_NULL");
  int is_inter = 0;
  detail::check(MPI_Comm_test_inter(comm, &is_inter), "MPI_Comm_test_inter");
  if (is_inter != 0) throw UsageError("an intercommunicator must be merged first");
  detail::check(MPI_Comm_rank(comm, &rank_), "MPI_Comm_rank");
  detail::check(MPI_Comm_size(comm, &size_), "MPI_Comm_size");
  open_ = [comm, rank = rank_, size = size_] {
    return std::make_unique<detail::MpiGroup>(comm, rank, size);
  };
}

MpiSession::MpiSession(int& argc, char**& argv) : owns_mpi_(!detail::mpi_was_initialized()) {
  if (!owns_mpi_) return;
  int provided = 0;
  detail::check(MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
}

MpiSession::~MpiSession() {
  if (owns_mpi_ && std::uncaught_exceptions() == 0 && !detail::mpi_was_finalized()) MPI_Finalize();
}

}  // namespace relight
