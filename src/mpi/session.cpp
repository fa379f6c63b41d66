#include "relight/mpi.hpp"

#include <array>
#include <exception>

#include "base/text.hpp"
#include "comm/launcher.hpp"
#include "mpi/group.hpp"
#include "mpi/version.hpp"

namespace relight {
namespace detail {
namespace {

bool mpi_was_initialized() {
  int initialized = 0;
  MPI_Initialized(&initialized);
  return initialized != 0;
}

}  // namespace

bool mpi_was_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

void check_mpi(int code, std::string_view call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw IoError(cat(call, " failed: ", text.data()));
}

Communicator communicator_of_fortran(int handle) {
  if (!mpi_was_initialized()) {
    throw UsageError(
        cat("the communicator is not from Relight's MPI, which is ", mpi_library_version()));
  }
  return MPI_Comm_f2c(handle);
}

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
  detail::check_mpi(MPI_Comm_test_inter(comm, &is_inter), "MPI_Comm_test_inter");
  if (is_inter != 0) throw UsageError("an intercommunicator must be merged first");
  detail::check_mpi(MPI_Comm_rank(comm, &rank_), "MPI_Comm_rank");
  detail::check_mpi(MPI_Comm_size(comm, &size_), "MPI_Comm_size");
  int world_size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &world_size);
  if (world_size == 1) detail::refuse_worlds_of_one(detail::mpi_library_version());
  open_ = [comm] { return detail::open_mpi_group(comm); };
}

MpiSession::MpiSession(int& argc, char**& argv) : owns_mpi_(!detail::mpi_was_initialized()) {
  if (!owns_mpi_) return;
  int provided = 0;
  detail::check_mpi(MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided),
                    "MPI_Init_thread");
}

MpiSession::~MpiSession() {
  if (owns_mpi_ && std::uncaught_exceptions() == 0 && !detail::mpi_was_finalized()) MPI_Finalize();
}

}  // namespace relight
