# A user's project, outside Relight's own build. Its programs use all of the first release's API,
# and must compile and pass with every later one. Never change them; add others for what is new.
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

if(RELIGHT_URL)
  include(FetchContent)
  FetchContent_Declare(relight GIT_REPOSITORY ${RELIGHT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(relight)
else()
  find_package(relight 0.1 REQUIRED OPTIONAL_COMPONENTS torch cuda)
endif()

foreach(part core torch cuda)
  if(TARGET relight::${part})
    add_executable(uses_${part} ${part}.cpp)
    target_link_libraries(uses_${part} PRIVATE relight::${part})
  endif()
endforeach()
