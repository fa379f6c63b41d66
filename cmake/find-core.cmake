# What relight::core links. The installed package includes this file too.
set(MPI_CXX_SKIP_MPICXX ON)
if(RELIGHT_WITH_MPI STREQUAL AUTO)
  find_package(MPI COMPONENTS C CXX)
  set(HDF5_PREFER_PARALLEL ${MPI_FOUND})
else()
  if(RELIGHT_WITH_MPI)
    find_package(MPI REQUIRED COMPONENTS C CXX)
  endif()
  set(HDF5_PREFER_PARALLEL ${RELIGHT_WITH_MPI})
endif()
find_package(Threads REQUIRED)
find_package(ZLIB 1.2.12 REQUIRED)

# Older releases of libdeflate have no CMake package.
find_path(LIBDEFLATE_INCLUDE_DIR libdeflate.h REQUIRED)
find_library(LIBDEFLATE_LIBRARY deflate REQUIRED)
add_library(relight_deflate INTERFACE IMPORTED)
target_include_directories(relight_deflate INTERFACE ${LIBDEFLATE_INCLUDE_DIR})
target_link_libraries(relight_deflate INTERFACE ${LIBDEFLATE_LIBRARY})

find_package(HDF5 1.10.8 REQUIRED COMPONENTS C)

# The header decides: HDF5_IS_PARALLEL may describe another installation's compiler wrapper.
find_file(hdf5_configuration H5pubconf.h PATHS ${HDF5_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE REQUIRED)
file(STRINGS ${hdf5_configuration} hdf5_is_parallel REGEX "^#define H5_HAVE_PARALLEL 1")
if(RELIGHT_WITH_MPI STREQUAL AUTO)
  if(hdf5_is_parallel AND MPI_FOUND)
    set(RELIGHT_WITH_MPI ON)
  else()
    set(RELIGHT_WITH_MPI OFF)
  endif()
  message(STATUS "RELIGHT_WITH_MPI is ${RELIGHT_WITH_MPI}, for the HDF5 in ${HDF5_INCLUDE_DIRS}")
endif()
if(RELIGHT_WITH_MPI AND NOT hdf5_is_parallel)
  message(FATAL_ERROR "The HDF5 in ${HDF5_INCLUDE_DIRS} is serial, and Relight needs a parallel "
                      "one. Set HDF5_ROOT to an HDF5 that was built with your MPI.")
elseif(hdf5_is_parallel AND NOT RELIGHT_WITH_MPI)
  message(FATAL_ERROR "The HDF5 in ${HDF5_INCLUDE_DIRS} needs MPI. Set HDF5_ROOT to a serial one.")
endif()

# Not HDF5::HDF5, which would pass -DNDEBUG on to everything that links it.
add_library(relight_hdf5 INTERFACE IMPORTED)
target_include_directories(relight_hdf5 INTERFACE ${HDF5_INCLUDE_DIRS})
target_link_libraries(relight_hdf5 INTERFACE ${HDF5_C_LIBRARIES})
