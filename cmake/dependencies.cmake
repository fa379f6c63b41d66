set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS C CXX)
find_package(Threads REQUIRED)
find_package(ZLIB 1.2.12 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 2 REQUIRED)

# Older releases of libdeflate have no CMake package.
find_path(LIBDEFLATE_INCLUDE_DIR libdeflate.h REQUIRED)
find_library(LIBDEFLATE_LIBRARY deflate REQUIRED)

set(HDF5_PREFER_PARALLEL ON)
find_package(HDF5 1.10.8 REQUIRED COMPONENTS C)

# The header decides: HDF5_IS_PARALLEL may describe another installation's compiler wrapper.
find_file(hdf5_configuration H5pubconf.h PATHS ${HDF5_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE REQUIRED)
file(STRINGS ${hdf5_configuration} hdf5_is_parallel REGEX "^#define H5_HAVE_PARALLEL 1")
if(NOT hdf5_is_parallel)
  message(FATAL_ERROR "The HDF5 in ${HDF5_INCLUDE_DIRS} is serial, and Relight needs a parallel "
                      "one. Set HDF5_ROOT to an HDF5 that was built with your MPI.")
endif()

# Not HDF5::HDF5, which would pass -DNDEBUG on to everything that links it.
add_library(relight_hdf5 INTERFACE IMPORTED)
target_include_directories(relight_hdf5 INTERFACE ${HDF5_INCLUDE_DIRS})
target_link_libraries(relight_hdf5 INTERFACE ${HDF5_C_LIBRARIES})

if(RELIGHT_WITH_TORCH)
  find_package(Torch)
  if(NOT Torch_FOUND)
    message(FATAL_ERROR "LibTorch was not found. Add it to CMAKE_PREFIX_PATH, or build the core "
                        "alone with -DRELIGHT_WITH_TORCH=OFF.")
  endif()
  # It would put a directory of the machine that built LibTorch into every program's RPATH.
  if(TARGET caffe2::mkl)
    set_target_properties(caffe2::mkl PROPERTIES INTERFACE_LINK_DIRECTORIES "")
  endif()
endif()

if(RELIGHT_WITH_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
elseif(RELIGHT_WITH_TORCH AND RELIGHT_BUILD_TESTS)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
endif()
