# find_package(relight COMPONENTS torch cuda) gives relight::core, and a target for each component.
# CMake finds HDF5 and MPI with a C compiler.
enable_language(C)

foreach(relight_part core ${relight_FIND_COMPONENTS})
  set(relight_${relight_part}_FOUND OFF)
  if(NOT EXISTS ${CMAKE_CURRENT_LIST_DIR}/relight-${relight_part}.cmake)
    if(relight_FIND_REQUIRED_${relight_part})
      set(relight_FOUND OFF)
      set(relight_NOT_FOUND_MESSAGE "This Relight was built without the component ${relight_part}.")
    endif()
    continue()
  endif()
  if(NOT TARGET relight::${relight_part})
    include(${CMAKE_CURRENT_LIST_DIR}/find-${relight_part}.cmake)
    include(${CMAKE_CURRENT_LIST_DIR}/relight-${relight_part}.cmake)
  endif()
  set(relight_${relight_part}_FOUND ON)
endforeach()
