file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/api/onnxruntime/[^/]*$")
add_library(minirt_api STATIC ${sources})
minirt_configure_target(minirt_api)
minirt_compile_by_folder(minirt_api)
target_link_libraries(minirt_api PUBLIC minirt_runtime)

# The API is implemented here and in core, so those two go in whole.
add_library(minirt SHARED $<TARGET_OBJECTS:minirt_core> $<TARGET_OBJECTS:minirt_api>)
add_library(minirt::minirt ALIAS minirt)
minirt_configure_target(minirt)
target_link_libraries(minirt PRIVATE minirt_runtime)
target_include_directories(minirt PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set(export_list ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
configure_file(exports.map ${export_list} @ONLY)
target_link_options(minirt PRIVATE LINKER:--version-script=${export_list} LINKER:--no-undefined)
set_target_properties(minirt PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${export_list})
# The CUDA module lies beside the library.
set_target_properties(minirt PROPERTIES BUILD_RPATH $ORIGIN)

# It is loaded by programs that have no sanitizer's runtime.
if(NOT MINIRT_SANITIZE)
  add_subdirectory(onnxruntime)
endif()
