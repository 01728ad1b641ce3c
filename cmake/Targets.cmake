# The settings that all of minirt's own code is compiled with.
function(minirt_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow $<$<CONFIG:Release>:-O2>)
  # GCC 12 reports this falsely inside std::optional and std::stop_source.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--gc-sections)
  get_target_property(type ${target} TYPE)
  if(MINIRT_SANITIZE AND type STREQUAL "EXECUTABLE")
    target_link_libraries(${target} PRIVATE sanitizer_options)
  endif()
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# Compiles the sources of each folder together, which parses their shared headers only once and
# halves a cold build. A file-local name must therefore be unique within its folder.
function(minirt_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

# Makes the library minirt_<name> from the sources that match the remaining arguments, in
# subfolders too.
function(minirt_add_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  add_library(minirt_${name} STATIC ${sources})
  minirt_configure_target(minirt_${name})
endfunction()
