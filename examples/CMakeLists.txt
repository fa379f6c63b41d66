add_executable(relight-train train.cpp flags.cpp)
target_link_libraries(relight-train PRIVATE relight::torch CLI11::CLI11)
