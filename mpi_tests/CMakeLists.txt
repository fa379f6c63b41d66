add_library(relight_mpi_test_main OBJECT fixtures.cpp)
target_link_libraries(relight_mpi_test_main PUBLIC relight_test_helpers)

function(add_mpi_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE relight_mpi_test_main relight_system_calls)
  target_include_directories(${name} PRIVATE .)
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON)
endfunction()

function(add_mpi_test name program ranks filter)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/mpirun-local ${ranks}
                                $<TARGET_FILE:${program}> --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900
    ENVIRONMENT "MPIEXEC=${MPIEXEC_EXECUTABLE};RELIGHT_LOG=warning;${ARGN}")
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_mpi_test_program(relight_mpi_tests ${sources})

foreach(ranks 1 2 3 4)
  add_mpi_test(mpi.${ranks}_ranks relight_mpi_tests ${ranks} "-Large.*" OMPI_MCA_io=ompio)
endforeach()
add_mpi_test(mpi.3_ranks.funneled relight_mpi_tests 3 "Background*" RELIGHT_TEST_FUNNELED=1)
add_mpi_test(mpi.large relight_mpi_tests 2 "Large.*" OMPI_MCA_io=ompio)
set_tests_properties(mpi.large PROPERTIES LABELS large)

add_mpi_test_program(relight_memory_tests memory/out_of_memory_test.cpp)
add_mpi_test(mpi.out_of_memory relight_memory_tests 2 "*")

# Open MPI has two implementations of MPI-IO. "All but OMPIO" is ROMIO, whatever its version.
execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE launcher ERROR_QUIET)
if(launcher MATCHES "Open MPI|OpenRTE")
  foreach(ranks 1 2 3 4)
    add_mpi_test(mpi.${ranks}_ranks.romio relight_mpi_tests ${ranks} "*/collective-Large.*"
                 OMPI_MCA_io=^ompio)
  endforeach()
  add_mpi_test(mpi.large.romio relight_mpi_tests 2 "Large.*/collective" OMPI_MCA_io=^ompio)
  set_tests_properties(mpi.large.romio PROPERTIES LABELS large)
endif()

if(RELIGHT_WITH_TORCH)
  file(GLOB sources CONFIGURE_DEPENDS torch/*_test.cpp)
  add_mpi_test_program(relight_torch_tests ${sources})
  target_link_libraries(relight_torch_tests PRIVATE relight::torch)
  # Optimizing LibTorch's headers would double the time that these take to compile.
  target_compile_options(relight_torch_tests PRIVATE -O0)
  foreach(ranks 1 2 3 4)
    add_mpi_test(torch.${ranks}_ranks relight_torch_tests ${ranks} "*")
  endforeach()

  # A program of its own, since the test device takes the place of LibTorch's accelerator.
  add_mpi_test_program(relight_device_tests device/device_test.cpp device/test_device.cpp)
  target_link_libraries(relight_device_tests PRIVATE relight::torch)
  target_compile_options(relight_device_tests PRIVATE -O0)
  foreach(ranks 1 2 3)
    add_mpi_test(device.${ranks}_ranks relight_device_tests ${ranks} "*")
  endforeach()
endif()

if(RELIGHT_WITH_CUDA)
  add_mpi_test_program(relight_cuda_tests cuda/cuda_test.cpp)
  target_link_libraries(relight_cuda_tests PRIVATE relight::cuda)
  add_mpi_test(cuda.without_gpu relight_cuda_tests 2 "-Gpu.*")
  add_mpi_test(cuda.gpu relight_cuda_tests 2 "Gpu.*")
  set_tests_properties(cuda.gpu PROPERTIES SKIP_REGULAR_EXPRESSION "needs a GPU")
endif()

if(RELIGHT_WITH_PYTHON AND RELIGHT_WITH_TORCH)
  set(pytest -m pytest -x -q --tb=short --color=no -o faulthandler_timeout=100
             -o faulthandler_exit_on_timeout=true -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/python)
  add_test(NAME python.mpirun COMMAND ${PROJECT_SOURCE_DIR}/scripts/mpirun-local 4
                                      ${Python_EXECUTABLE} -m mpi4py ${pytest})
  add_test(NAME python.torchrun COMMAND ${PROJECT_SOURCE_DIR}/scripts/torchrun-local 4 ${pytest})
  set_tests_properties(python.mpirun python.torchrun PROPERTIES TIMEOUT 900 ENVIRONMENT
    "${python_test_environment};RELIGHT_LOG=warning")
endif()
