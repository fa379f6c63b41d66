cmake_minimum_required(VERSION 3.22)
project(relight VERSION 0.1.0 LANGUAGES C CXX)

option(RELIGHT_WITH_TORCH "Build relight::torch and the example; needs LibTorch" ON)
option(RELIGHT_BUILD_TESTS "Build the tests; needs GoogleTest" ${PROJECT_IS_TOP_LEVEL})
option(RELIGHT_WARNINGS_AS_ERRORS "Fail the build on compiler warnings" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/dependencies.cmake)

add_compile_options(-Wall -Wextra -Wconversion -Wshadow
                    $<$<BOOL:${RELIGHT_WARNINGS_AS_ERRORS}>:-Werror>)

add_subdirectory(src)
if(RELIGHT_WITH_TORCH AND PROJECT_IS_TOP_LEVEL)
  add_subdirectory(examples)
endif()
if(RELIGHT_BUILD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  # Tests take far longer to compile than to run.
  add_compile_options(-O1 -Wno-sign-compare -Wno-conversion)
  add_subdirectory(tests)
  add_subdirectory(mpi_tests)
endif()
