#pragma once

#include <string_view>

namespace relight::detail {

/// For a process whose MPI world has one rank. Throws UsageError if a launcher has started several
/// such tasks, since each would take itself for rank 0, and train alone.
void refuse_worlds_of_one(std::string_view mpi_library);

}  // namespace relight::detail
