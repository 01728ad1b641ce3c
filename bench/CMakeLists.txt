add_executable(minirt_bench_workload workload.cpp)
minirt_configure_target(minirt_bench_workload)
target_include_directories(minirt_bench_workload PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(minirt_bench_workload PRIVATE minirt hwy::hwy)
target_compile_definitions(minirt_bench_workload PRIVATE
  $<TARGET_PROPERTY:minirt_kernels,INTERFACE_COMPILE_DEFINITIONS>)
add_dependencies(bench minirt_bench_workload)

# Lets the operators' benchmark call minirt on the very arrays that its peers get.
add_library(minirt_bench_native MODULE native.cpp)
minirt_configure_target(minirt_bench_native)
target_include_directories(minirt_bench_native PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(minirt_bench_native PRIVATE minirt hwy::hwy)
target_compile_definitions(minirt_bench_native PRIVATE
  $<TARGET_PROPERTY:minirt_kernels,INTERFACE_COMPILE_DEFINITIONS>)
add_dependencies(bench minirt_bench_native)

# Some benchmarks call minirt from Python.
add_dependencies(bench python_module)
