# What relight::torch links. The installed package includes this file too.
set(RELIGHT_TORCH_WHEEL "$ENV{RELIGHT_TORCH_WHEEL}" CACHE PATH
    "The directory of Python's torch, whose own CMake package may insist on a CUDA Toolkit")
add_library(relight_libtorch INTERFACE IMPORTED)
if(RELIGHT_TORCH_WHEEL)
  set(libraries ${RELIGHT_TORCH_WHEEL}/lib)
  target_include_directories(relight_libtorch INTERFACE ${RELIGHT_TORCH_WHEEL}/include
                             ${RELIGHT_TORCH_WHEEL}/include/torch/csrc/api/include)
  # Nothing refers to libtorch.so, but it brings the GPU's kernels.
  target_link_libraries(relight_libtorch INTERFACE ${libraries}/libtorch_cpu.so ${libraries}/libc10.so
    "-Wl,--push-state,--no-as-needed" ${libraries}/libtorch.so "-Wl,--pop-state")
  return()
endif()

find_package(Torch)
if(NOT Torch_FOUND)
  message(FATAL_ERROR "LibTorch was not found. Add it to CMAKE_PREFIX_PATH, or build the core "
                      "alone with -DRELIGHT_WITH_TORCH=OFF.")
endif()
# It would put a directory of the machine that built LibTorch into every program's RPATH.
if(TARGET caffe2::mkl)
  set_target_properties(caffe2::mkl PROPERTIES INTERFACE_LINK_DIRECTORIES "")
endif()
target_link_libraries(relight_libtorch INTERFACE ${TORCH_LIBRARIES})
