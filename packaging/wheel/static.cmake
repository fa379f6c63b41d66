# CMake's initial cache for the wheel.
set(lib $ENV{CMAKE_PREFIX_PATH}/lib)
set(ZLIB_LIBRARY ${lib}/libz.a CACHE FILEPATH "")
# With these given, FindHDF5 does not ask h5cc, which would add the libraries of its S3 driver.
set(HDF5_NO_FIND_PACKAGE_CONFIG_FILE ON CACHE BOOL "")
set(HDF5_C_COMPILER_EXECUTABLE "" CACHE FILEPATH "")
set(HDF5_USE_STATIC_LIBRARIES ON CACHE BOOL "")
set(CMAKE_CXX_STANDARD_LIBRARIES "${lib}/libsz.so ${lib}/libz.a -ldl" CACHE STRING "")
foreach(kind EXE MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS "-static-libstdc++ -static-libgcc -Wl,--gc-sections,--as-needed"
      CACHE STRING "")
endforeach()
set(CMAKE_MODULE_LINKER_FLAGS_RELEASE "-Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map"
    CACHE STRING "")
