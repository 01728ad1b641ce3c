minirt_add_layer(kernels cpu/*.cpp)
target_sources(minirt_kernels PRIVATE device.cpp map_lowering.cpp)
target_link_libraries(minirt_kernels PUBLIC minirt_core hwy::hwy PRIVATE TBB::tbb)

# Each kernel is compiled once per instruction set, so keep those that differ for our purposes:
# SSE2, AVX2 and AVX-512 on x86, and NEON on Arm.
set(skipped_targets HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2
                    HWY_NEON_BF16 HWY_ALL_SVE)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  list(APPEND skipped_targets HWY_NEON)  # It adds only AES to the baseline.
endif()
list(JOIN skipped_targets "|" skipped_targets)
target_compile_definitions(minirt_kernels PUBLIC "HWY_DISABLED_TARGETS=(${skipped_targets})")
target_compile_options(minirt_kernels PRIVATE -fno-math-errno)

# The integer tile's epilogue must round each product, as the interpreter does.
set_source_files_properties(cpu/product/gemm_integer_tile.cpp PROPERTIES
  COMPILE_OPTIONS -ffp-contract=off)

set_source_files_properties(cpu/math/fourier.cpp PROPERTIES
  COMPILE_OPTIONS -isystem${PROJECT_BINARY_DIR}/pocketfft)

add_subdirectory(cuda)
