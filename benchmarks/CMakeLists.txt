include_directories(${PROJECT_SOURCE_DIR}/src)
link_libraries(relight::core Threads::Threads)

add_executable(directory-bench directory_bench.cpp)
add_executable(planning-bench planning_bench.cpp meter.cpp phantom_models.cpp
                              ${PROJECT_SOURCE_DIR}/src/bench/workload.cpp)
add_executable(sum-bench sum_bench.cpp)
add_custom_target(benchmarks DEPENDS relight relight-bench directory-bench planning-bench sum-bench)
