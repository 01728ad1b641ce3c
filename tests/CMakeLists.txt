# One program per folder, so that working on a layer builds only what lies beneath it.
function(minirt_add_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_tests ${sources})
  minirt_configure_target(${folder}_tests)
  # Tests compile several times faster this way, and the code under test is built as shipped.
  target_compile_options(${folder}_tests PRIVATE -Og)
  target_link_libraries(${folder}_tests PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
endfunction()

minirt_add_tests(kernels minirt_kernels)
minirt_add_tests(graph minirt_graph)
# The optimizer folds constants with the runtime's kernels.
minirt_add_tests(optimizer minirt_api)
minirt_add_tests(runtime minirt_api)
add_subdirectory(fuzz)
if(NOT MINIRT_SANITIZE)
  add_subdirectory(cuda)
  add_subdirectory(docs)
endif()
