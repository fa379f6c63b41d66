#pragma once

#include <string>

namespace relight::detail {

#ifdef RELIGHT_WITHOUT_MPI
inline std::string mpi_library_version() { return "none"; }
#else
/// MPI need not be running.
std::string mpi_library_version();
#endif

}  // namespace relight::detail
