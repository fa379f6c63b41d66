set(core_folders base comm state rng data store format transfer checkpoint catalog tier run)
if(RELIGHT_WITH_MPI)
  list(APPEND core_folders mpi)
endif()
list(TRANSFORM core_folders APPEND /*.cpp OUTPUT_VARIABLE core_patterns)
file(GLOB core_sources CONFIGURE_DEPENDS ${core_patterns})

add_library(relight_core STATIC ${core_sources})
add_library(relight::core ALIAS relight_core)
set_target_properties(relight_core PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS core_sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()
target_compile_features(relight_core PUBLIC cxx_std_20)
target_include_directories(relight_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE .)
target_include_directories(relight_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(relight_core PRIVATE RELIGHT_VERSION="${PROJECT_VERSION}")
# A fused multiply-add would change the last bit of Python's and NumPy's gaussians.
target_compile_options(relight_core PRIVATE -ffp-contract=off)
target_link_libraries(relight_core
  PRIVATE relight_hdf5 ZLIB::ZLIB relight_deflate Threads::Threads
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
if(RELIGHT_WITH_MPI)
  target_link_libraries(relight_core PUBLIC MPI::MPI_CXX)
else()
  target_compile_definitions(relight_core PUBLIC RELIGHT_WITHOUT_MPI)
endif()

if(RELIGHT_WITH_TORCH)
  file(GLOB torch_sources CONFIGURE_DEPENDS torch/*.cpp)
  add_library(relight_torch STATIC ${torch_sources})
  add_library(relight::torch ALIAS relight_torch)
  target_include_directories(relight_torch PRIVATE .)
  target_compile_options(relight_torch PRIVATE -ffp-contract=off)
  target_link_libraries(relight_torch PUBLIC relight::core relight_libtorch PRIVATE ${CMAKE_DL_LIBS})
  # PyPI's libtorch.so exports its own std::filesystem, whose remove_all crashes. The first library
  # that has a symbol wins.
  target_link_options(relight_torch INTERFACE
    "$<$<CXX_COMPILER_ID:GNU>:LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state>")
endif()

if(RELIGHT_WITH_CUDA)
  # Apart from the rest, since nvcc takes C++20 only from CMake 3.25.2 on.
  add_library(relight_cuda_kernels STATIC cuda/kernels.cu)
  target_include_directories(relight_cuda_kernels PRIVATE .)
  set_target_properties(relight_cuda_kernels PROPERTIES CUDA_STANDARD 17)

  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp)
  add_library(relight_cuda STATIC ${cuda_sources})
  add_library(relight::cuda ALIAS relight_cuda)
  target_include_directories(relight_cuda PRIVATE .)
  target_link_libraries(relight_cuda PUBLIC relight::core CUDA::cudart CUDA::curand
                                     PRIVATE relight_cuda_kernels)
endif()

if(RELIGHT_WITH_PYTHON)
  add_subdirectory(python)
endif()

if(NOT RELIGHT_BUILD_COMMANDS)
  return()
endif()

file(GLOB convert_sources CONFIGURE_DEPENDS convert/*.cpp)
add_library(relight_convert OBJECT ${convert_sources})
target_include_directories(relight_convert PUBLIC .)
target_link_libraries(relight_convert PUBLIC relight::core relight_hdf5)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(relight ${cli_sources})
target_compile_definitions(relight PRIVATE RELIGHT_VERSION="${PROJECT_VERSION}")
target_link_libraries(relight PRIVATE relight_convert CLI11::CLI11)

if(NOT RELIGHT_WITH_MPI)
  return()
endif()

file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.cpp)
add_executable(relight-bench ${bench_sources} cli/output.cpp)
target_include_directories(relight-bench PRIVATE .)
target_link_libraries(relight-bench PRIVATE relight::core relight_hdf5 CLI11::CLI11 Threads::Threads)
if(RELIGHT_WITH_CUDA)
  target_link_libraries(relight-bench PRIVATE relight::cuda)
  target_compile_definitions(relight-bench PRIVATE RELIGHT_WITH_CUDA)
endif()
