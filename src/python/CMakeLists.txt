
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2.4 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(APPEND sources ../convert/export.cpp ../convert/safetensors.cpp)
if(SKBUILD_SABI_COMPONENT)
  nanobind_add_module(relight_python NB_SUPPRESS_WARNINGS STABLE_ABI ${sources})
  set(nanobind_library nanobind-static-abi3)
else()
  nanobind_add_module(relight_python NB_SUPPRESS_WARNINGS ${sources})
  set(nanobind_library nanobind-static)
endif()
set_source_files_properties(../convert/export.cpp ../convert/safetensors.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# nanobind's own sources are not ours to be strict with.
set_target_properties(${nanobind_library} PROPERTIES COMPILE_OPTIONS "-w;-fno-strict-aliasing" UNITY_BUILD OFF)
target_include_directories(relight_python PRIVATE ..)
target_compile_definitions(relight_python PRIVATE RELIGHT_VERSION="${PROJECT_VERSION}")
target_link_libraries(relight_python PRIVATE relight::core)
# The core is this module's alone, whatever else the process loads.
target_link_options(relight_python PRIVATE LINKER:--exclude-libs,ALL)

# The build directory holds a package that can be imported, with links to the sources.
set(package ${PROJECT_BINARY_DIR}/python/relight)
set_target_properties(relight_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                      UNITY_BUILD_BATCH_SIZE 0 INSTALL_RPATH_USE_LINK_PATH ON)
file(MAKE_DIRECTORY ${package})
file(GLOB parts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/relight/*)
list(FILTER parts EXCLUDE REGEX "__pycache__$")
foreach(part IN LISTS parts)
  cmake_path(GET part FILENAME name)
  file(CREATE_LINK ${part} ${package}/${name} SYMBOLIC)
endforeach()
