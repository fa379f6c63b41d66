#pragma once

#include "comm/group.hpp"

namespace relight::detail {

/// On a private copy of `comm`. Collective.
std::unique_ptr<Group> open_mpi_group(MPI_Comm comm);

/// Throws IoError.
void check_mpi(int code, std::string_view call);

}  // namespace relight::detail
