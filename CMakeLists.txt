cmake_minimum_required(VERSION 3.25)
project(minirt VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "A small dataflow executor for ONNX models")

option(MINIRT_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(MINIRT_ARM_TESTS)
  include(cmake/ArmTests.cmake)
  return()
endif()

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)
if(MINIRT_SANITIZE)
  include(cmake/Sanitizers.cmake)
endif()

# Includes point one way: tools -> api -> runtime -> optimizer -> graph -> core, and
# runtime -> kernels -> core. cmake/lint.py has the order within each of them.
add_subdirectory(core)
add_subdirectory(graph)
add_subdirectory(optimizer)
add_subdirectory(kernels)
add_subdirectory(runtime)
add_subdirectory(api)
add_subdirectory(tools)
include(GNUInstallDirs)
if(PROJECT_IS_TOP_LEVEL OR MINIRT_BUILD_TESTS)
  add_custom_target(python_module)  # It exists also where the module is skipped.
endif()
if(PROJECT_IS_TOP_LEVEL AND (SKBUILD OR MINIRT_BUILD_TESTS) AND NOT MINIRT_SANITIZE)
  add_subdirectory(python)
endif()
include(cmake/Install.cmake)

if(MINIRT_BUILD_TESTS)
  enable_testing()
  include(cmake/Tasks.cmake)
  add_subdirectory(tests)
  add_subdirectory(tests/command)
  if(NOT MINIRT_SANITIZE)
    add_subdirectory(bench)
  endif()
endif()
