add_executable(directory-bench directory_bench.cpp)
target_include_directories(directory-bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(directory-bench PRIVATE relight::core)
