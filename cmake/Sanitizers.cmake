# The build in build/sanitize, which `make sanitize` and `make fuzz` share: clang, with
# AddressSanitizer, UndefinedBehaviorSanitizer and libFuzzer's counters. Tasks.cmake configures it.

add_compile_definitions(MINIRT_SANITIZE _GLIBCXX_ASSERTIONS)
# The vptr check needs ONNX's classes instrumented, and AddressSanitizer covers object-size.
add_compile_options(-O1 -gline-tables-only -fno-omit-frame-pointer -fsanitize=address,undefined
                    -fno-sanitize=vptr,object-size)
add_link_options(-fsanitize=address,undefined)
# Abseil's containers would change their layout, but ONNX and protobuf are the release build's.
add_compile_definitions(NDEBUG_SANITIZER)
# GCC 12's own std::stable_sort trips this.
add_compile_options(-Wno-deprecated-declarations)

add_library(sanitizer_options OBJECT tests/fuzz/sanitizer_options.cpp)
cmake_path(REPLACE_FILENAME CMAKE_CXX_COMPILER llvm-symbolizer-21 OUTPUT_VARIABLE symbolizer)
target_compile_definitions(sanitizer_options PRIVATE MINIRT_SYMBOLIZER="${symbolizer}")
target_compile_options(sanitizer_options PRIVATE -fno-sanitize=all)

# Adapts the targets, once all of them exist.
function(minirt_finish_sanitized_build)
  set(counters -fsanitize-coverage=inline-8bit-counters,pc-table)
  foreach(layer core graph optimizer runtime api)
    target_compile_options(minirt_${layer} PRIVATE ${counters} -fsanitize-coverage=trace-cmp)
  endforeach()
  target_compile_options(minirt_kernels PRIVATE ${counters})

  # Only this machine's best instruction set, which takes a third of the time to compile.
  foreach(target minirt_kernels kernels_tests)
    target_compile_options(${target} PRIVATE -march=native -DHWY_COMPILE_ONLY_STATIC)
  endforeach()
  foreach(folder kernels graph optimizer runtime)
    target_compile_options(${folder}_tests PRIVATE -O0)
  endforeach()

  # The sanitizers' runtime is linked into each program, and the library finds it there.
  target_link_options(minirt PRIVATE LINKER:-z,undefs)
endfunction()
cmake_language(DEFER CALL minirt_finish_sanitized_build)
