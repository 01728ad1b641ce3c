# A project of its own: cmake -B build -DCMAKE_PREFIX_PATH=WHERE_MINIRT_IS_INSTALLED
cmake_minimum_required(VERSION 3.25)
project(embed LANGUAGES CXX)

find_package(minirt 0.1 REQUIRED)

add_executable(embed main.cpp)
target_link_libraries(embed PRIVATE minirt::minirt)

enable_testing()
add_test(NAME embed COMMAND embed ${CMAKE_CURRENT_SOURCE_DIR}/average.onnxtxt)
set_tests_properties(embed PROPERTIES PASS_REGULAR_EXPRESSION "^Row 0 averages 2\nRow 1 averages 20\n$")
