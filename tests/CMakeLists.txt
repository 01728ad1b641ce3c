add_library(test_main OBJECT main.cpp)
minirt_configure_target(test_main)
target_compile_options(test_main PRIVATE -O0)
target_link_libraries(test_main PUBLIC GTest::gmock)

# Stands for tests that this machine cannot build. Like any skipped test, it fails under CI.
function(minirt_add_skipped_test name reason)
  add_test(NAME ${name} COMMAND sh -c [[echo "$0"; test -z "$CI" && exit 77]] ${reason})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

# One program per folder, so that working on a layer builds only what lies beneath it.
function(minirt_add_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_tests ${sources})
  minirt_configure_target(${folder}_tests)
  # Tests compile several times faster this way, and the code under test is built as shipped.
  target_compile_options(${folder}_tests PRIVATE -Og)
  target_link_libraries(${folder}_tests PRIVATE ${ARGN} test_main)
  add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
endfunction()

minirt_add_tests(kernels minirt_kernels)
minirt_add_tests(graph minirt_graph minirt_onnx)
# The optimizer folds constants with the runtime's kernels.
minirt_add_tests(optimizer minirt_api)
minirt_add_tests(runtime minirt_api)
# Each build leaves out what only the other can check.
if(MINIRT_SANITIZE)
  set_tests_properties(runtime PROPERTIES ENVIRONMENT GTEST_FILTER=-ResidentMemory.*)
else()
  set_tests_properties(runtime PROPERTIES ENVIRONMENT GTEST_FILTER=-PoisonedArena.*)
endif()
add_subdirectory(fuzz)
if(NOT MINIRT_SANITIZE)
  minirt_add_tests(onnxruntime minirt_onnxruntime nlohmann_json::nlohmann_json)
  minirt_compile_by_folder(onnxruntime_tests)
  target_include_directories(onnxruntime_tests PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(onnxruntime_tests PRIVATE -O0)
  add_subdirectory(cuda)
  add_subdirectory(docs)
endif()
