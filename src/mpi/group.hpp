#pragma once

#include "comm/group.hpp"

namespace relight::detail {

/// On private copies of `comm`, which `Group::open` goes on to make.
std::unique_ptr<Group> open_mpi_group(MPI_Comm comm);

/// From a handle that another language has passed. Throws UsageError if that uses another MPI.
Communicator communicator_of_fortran(int handle);

bool mpi_was_finalized();

/// Throws IoError.
void check_mpi(int code, std::string_view call);

}  // namespace relight::detail
