# The Python module. A wheel installs it beside the library; the tests use build/python.

find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND AND SKBUILD)
  message(FATAL_ERROR "The Python module needs Python's headers, as in Debian's python3-dev")
elseif(NOT Python_FOUND)
  return()
endif()

find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  minirt_pip_unpack(nanobind nanobind==3.1.0)
  find_package(nanobind CONFIG REQUIRED PATHS ${MINIRT_DEPS_DIR}/nanobind/nanobind/cmake)
endif()

# A module that is built with NumPy 2's headers works with NumPy 1 too.
set(MINIRT_NUMPY_INCLUDE_DIR "" CACHE PATH "What numpy.get_include() gives, in NumPy 2")
set(numpy_headers ${MINIRT_NUMPY_INCLUDE_DIR})
if(NOT numpy_headers)
  minirt_pip_unpack(numpy numpy==2.2.6 --python-version=3.11 --only-binary=:all:)
  set(numpy_headers ${MINIRT_DEPS_DIR}/numpy/numpy/_core/include)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(minirt_python NB_SUPPRESS_WARNINGS ${sources})
add_dependencies(python_module minirt_python)
minirt_configure_target(minirt_python)
minirt_compile_by_folder(minirt_python)
target_include_directories(minirt_python PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(minirt_python SYSTEM PRIVATE ${numpy_headers})
target_link_libraries(minirt_python PRIVATE minirt)
set_target_properties(minirt_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/minirt)

# The drop-in's metadata is an .egg-info folder, since a wheel's builder leaves out any .dist-info.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     minirt/*.py minirt/PKG-INFO minirt/*.txt)
foreach(source IN LISTS sources)
  configure_file(${source} ${source} COPYONLY)
endforeach()

if(SKBUILD)
  # A wheel holds no links, so it would have a copy of the library under each versioned name.
  set_property(TARGET minirt PROPERTY VERSION)
  set_property(TARGET minirt PROPERTY SOVERSION)
  set_target_properties(minirt_python PROPERTIES INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS minirt_python DESTINATION .)
endif()
