add_library(relight_system_calls OBJECT support/system_calls.cpp)
target_include_directories(relight_system_calls PUBLIC .)
target_link_libraries(relight_system_calls PUBLIC ${CMAKE_DL_LIBS})

add_library(relight_test_helpers STATIC support/helpers.cpp)
target_include_directories(relight_test_helpers PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(relight_test_helpers PUBLIC relight::core GTest::gmock GTest::gtest)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(relight_tests ${sources})
target_link_libraries(relight_tests PRIVATE relight_test_helpers relight_system_calls ZLIB::ZLIB
                                            GTest::gtest_main)
gtest_discover_tests(relight_tests DISCOVERY_MODE PRE_TEST
                     PROPERTIES TIMEOUT 200 ENVIRONMENT RELIGHT_LOG=warning)

# Each public header must compile alone. The program that includes torch.hpp shows that for the rest.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include
     ${PROJECT_SOURCE_DIR}/include/relight/*.hpp)
list(REMOVE_ITEM headers relight/torch.hpp relight/cuda.hpp)
add_library(relight_header_check OBJECT)
target_link_libraries(relight_header_check PRIVATE relight::core)
set_target_properties(relight_header_check PROPERTIES UNITY_BUILD OFF)
foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
  target_sources(relight_header_check PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${header}.cpp)
endforeach()

if(NOT RELIGHT_WITH_MPI)
  return()
endif()

# The probes do what the Python tests ask, which check the results against independent oracles.
function(add_probe name library)
  add_executable(${name} probes/${name}.cpp)
  target_include_directories(${name} PRIVATE . ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE ${library} ${ARGN})
endfunction()
add_probe(state_probe relight::core)
add_probe(fault_probe relight::core relight_system_calls)
set_target_properties(fault_probe PROPERTIES ENABLE_EXPORTS ON)

# tests/packages runs these, as a project of their own. Here they are only for the linters.
foreach(part core torch cuda)
  if(TARGET relight::${part})
    add_library(api_1_${part} OBJECT EXCLUDE_FROM_ALL compatibility/api_1/${part}.cpp)
    target_link_libraries(api_1_${part} PRIVATE relight::${part})
  endif()
endforeach()

foreach(name api_2 api_2_run)
  add_executable(${name} compatibility/${name}.cpp)
  target_link_libraries(${name} PRIVATE relight::core)
  add_test(NAME compatibility.${name} COMMAND ${name})
endforeach()

add_executable(format_1 compatibility/format_1.cpp)
target_link_libraries(format_1 PRIVATE relight::core)
# On a copy, since it goes on with the run.
add_test(NAME compatibility.format_1 COMMAND sh -ec
  "rm -rf copy; cp -R \"$0\" copy; \"$1\" 2 \"$2\" check copy" ${CMAKE_CURRENT_SOURCE_DIR}/compatibility/format_1
  ${PROJECT_SOURCE_DIR}/scripts/mpirun-local $<TARGET_FILE:format_1>)
set_tests_properties(compatibility.format_1 PROPERTIES ENVIRONMENT MPIEXEC=${MPIEXEC_EXECUTABLE})

file(GLOB sources CONFIGURE_DEPENDS torture/*.cpp)
add_executable(torture-job ${sources})
target_include_directories(torture-job PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(torture-job PRIVATE relight::core relight_system_calls)
set_target_properties(torture-job PROPERTIES ENABLE_EXPORTS ON)

add_executable(shared-fs-job shared_fs/job.cpp)
target_include_directories(shared-fs-job PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(shared-fs-job PRIVATE relight::core relight_system_calls)
set_target_properties(shared-fs-job PROPERTIES ENABLE_EXPORTS ON)

# Always compiled, so that it is linted. scripts/fuzz links it.
add_library(relight_fuzz_targets OBJECT fuzz/parsers.cpp)
target_link_libraries(relight_fuzz_targets PRIVATE relight_convert)
if(RELIGHT_FUZZING)
  foreach(target relight_core relight_convert relight_fuzz_targets)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  add_executable(fuzz-parsers)
  target_link_libraries(fuzz-parsers PRIVATE relight_fuzz_targets relight_convert -fsanitize=fuzzer)
endif()

if(RELIGHT_WITH_TORCH)
  foreach(campaign kills failing_calls full_disk power_cuts damage)
    add_test(NAME torture.${campaign} COMMAND ${Python_EXECUTABLE}
             ${CMAKE_CURRENT_SOURCE_DIR}/torture/torture.py --slice ${campaign})
    set_tests_properties(torture.${campaign} PROPERTIES TIMEOUT 900 SKIP_REGULAR_EXPRESSION "skipped, since"
                         ENVIRONMENT "${python_test_environment}")
  endforeach()
  add_probe(torch_probe relight::torch)

  add_executable(run_2 compatibility/run_2.cpp)
  target_link_libraries(run_2 PRIVATE relight::torch)
  target_compile_options(run_2 PRIVATE -O0)
  add_test(NAME compatibility.run_2 COMMAND sh -ec
    "rm -rf copy_2; cp -R \"$0\" copy_2; \"$1\" check copy_2"
    ${CMAKE_CURRENT_SOURCE_DIR}/compatibility/run_2/libtorch $<TARGET_FILE:run_2>)

  file(GLOB scripts CONFIGURE_DEPENDS python/test_*.py)
  if(NOT RELIGHT_WITH_PYTHON)
    list(FILTER scripts EXCLUDE REGEX "/test_(python|with)_[a-z_]*.py$")
  endif()
  foreach(script IN LISTS scripts)
    get_filename_component(name ${script} NAME_WE)
    add_test(NAME python.${name} COMMAND ${Python_EXECUTABLE} -m pytest -q -rs ${script})
    set_tests_properties(python.${name} PROPERTIES TIMEOUT 1500 ENVIRONMENT
      "${python_test_environment}")
  endforeach()
endif()
