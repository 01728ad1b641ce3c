# Tests that go through the minirt command.

add_test(NAME onnx_backend
  COMMAND minirt_command test ${onnx_suite_dir} --timeout 60
          --expected-failures ${PROJECT_SOURCE_DIR}/tests/onnx_expected_failures.txt)
set_tests_properties(onnx_backend PROPERTIES FIXTURES_REQUIRED onnx_suite)

add_test(NAME python_environment COMMAND ${fetch_testing})
set_tests_properties(python_environment PROPERTIES FIXTURES_SETUP python)
add_test(NAME onnx_suite COMMAND ${fetch_onnx_suite})
set_tests_properties(onnx_suite PROPERTIES FIXTURES_REQUIRED python FIXTURES_SETUP onnx_suite)

function(minirt_add_pytest name)
  add_test(NAME ${name} COMMAND ${testing_bin}/python -m pytest -q ${ARGN}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    FIXTURES_REQUIRED python ENVIRONMENT MINIRT=$<TARGET_FILE:minirt_command>
    SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ")
endfunction()

minirt_add_pytest(command tests/command)
minirt_add_pytest(random_graphs tests/random_graphs)
minirt_add_pytest(operators tests/operators)
minirt_add_pytest(package tests/package -m "not slow")
if(TARGET minirt_python)
  minirt_add_pytest(python tests/python)
endif()
# It skips itself unless CI is set, since it needs the model hub.
minirt_add_pytest(minilm tests/real_models --ci-models)
