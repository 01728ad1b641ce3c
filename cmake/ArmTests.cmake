# The build behind `make test-arm`: the kernels and their tests alone, cross-compiled for aarch64.

include(${CMAKE_CURRENT_LIST_DIR}/Provision.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Pocketfft.cmake)

# Headers are the same for every processor. Highway's library only detects what the processor has,
# and needs a newer libgcc than GCC 12's.
minirt_conda_install(arm-headers libhwy=1.4.0 fmt=12.0.0 spdlog=1.17.0)
minirt_conda_install(arm-highway --platform=linux-aarch64 libhwy=1.3.0 libgcc)

# apt needs no root if it keeps its lists in a folder of ours.
set(debian ${MINIRT_DEPS_DIR}/arm-debian)
if(NOT EXISTS ${debian}/usr)
  if(MINIRT_OFFLINE)
    message(FATAL_ERROR "MINIRT_OFFLINE is on, and oneTBB and GoogleTest for arm64 are missing")
  endif()
  file(MAKE_DIRECTORY ${debian}/lists/partial)
  set(in_folder WORKING_DIRECTORY ${debian} COMMAND_ERROR_IS_FATAL ANY)
  set(apt apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
      -o Dir::State=${debian} -o Dir::State::status=/dev/null -o Dir::Cache=${debian})
  execute_process(COMMAND ${apt} update ${in_folder})
  execute_process(COMMAND ${apt} download libtbb12 libtbb-dev libgtest-dev libgmock-dev
                  ${in_folder})
  file(GLOB packages ${debian}/*.deb)
  foreach(package IN LISTS packages)
    execute_process(COMMAND dpkg-deb --extract ${package} . ${in_folder})
  endforeach()
endif()

# Makes a target of some libraries, with the headers under a prefix.
function(minirt_import target prefix)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${prefix}/include)
  target_link_libraries(${target} INTERFACE ${ARGN})
endfunction()

set(headers ${MINIRT_DEPS_DIR}/arm-headers)
set(libraries ${debian}/usr/lib/aarch64-linux-gnu)
minirt_import(fmt::fmt-header-only ${headers})
minirt_import(spdlog::spdlog_header_only ${headers})
set(highway ${MINIRT_DEPS_DIR}/arm-highway/lib)
minirt_import(hwy::hwy ${headers} ${highway}/libhwy.so ${highway}/libgcc_s.so.1)
minirt_import(TBB::tbb ${debian}/usr ${libraries}/libtbb.so)
minirt_import(GTest::all ${debian}/usr ${libraries}/libgmock.a ${libraries}/libgtest.a)

set(MINIRT_CUDA OFF)
add_subdirectory(core)
add_subdirectory(kernels)

file(GLOB sources CONFIGURE_DEPENDS tests/kernels/*.cpp)
add_executable(kernels_tests ${sources} tests/main.cpp)
minirt_configure_target(kernels_tests)
target_compile_options(kernels_tests PRIVATE -Og)
target_link_libraries(kernels_tests PRIVATE minirt_kernels GTest::all)

enable_testing()
add_test(NAME kernels COMMAND kernels_tests --gtest_brief=1)
set_tests_properties(kernels PROPERTIES ENVIRONMENT CI=true)  # So that a skip fails.
