add_executable(operator_table operator_table.cpp)
minirt_configure_target(operator_table)
target_compile_options(operator_table PRIVATE -Og)
target_include_directories(operator_table PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(operator_table PRIVATE minirt_api)
add_dependencies(operator_table cuda_emulation)

# The emulated CUDA module tells which steps a GPU would take.
set(command ${CMAKE_COMMAND} -E env ${cuda_emulation_environment} $<TARGET_FILE:operator_table>
    ${PROJECT_SOURCE_DIR}/docs/operators.md ${onnx_suite_dir})
add_test(NAME operators_page COMMAND ${command})
set_tests_properties(operators_page PROPERTIES FIXTURES_REQUIRED onnx_suite)
add_custom_target(operators-page COMMAND ${command} --write VERBATIM)
add_dependencies(operators-page operator_table onnx_suite)
