minirt_add_layer(kernels *.cpp cpu/*.cpp)
target_link_libraries(minirt_kernels PUBLIC minirt_core hwy::hwy PRIVATE TBB::tbb ${CMAKE_DL_LIBS})

# Each kernel is compiled once per instruction set, so keep those that differ for our purposes:
# SSE2, AVX2 and AVX-512 on x86, and NEON on Arm.
set(skipped_targets HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2
                    HWY_NEON_BF16 HWY_ALL_SVE)
list(JOIN skipped_targets "|" skipped_targets)
target_compile_definitions(minirt_kernels PUBLIC "HWY_DISABLED_TARGETS=(${skipped_targets})")
target_compile_options(minirt_kernels PRIVATE -fno-math-errno)

add_subdirectory(cuda)
