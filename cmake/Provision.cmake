# Ways to fetch what the machine lacks, at configure time and without root.

option(MINIRT_OFFLINE "Never download: a missing dependency is an error" OFF)
if(DEFINED ENV{MINIRT_DEPS_DIR})
  set(default_deps_dir $ENV{MINIRT_DEPS_DIR})
else()
  set(default_deps_dir ${PROJECT_BINARY_DIR}/deps)
endif()
set(MINIRT_DEPS_DIR ${default_deps_dir} CACHE PATH "Where downloaded dependencies are kept")

# Runs Python with the remaining arguments to fill `folder`, unless it already holds `contents`.
# `PYTHON path` among them chooses the interpreter.
function(minirt_fetch folder contents)
  cmake_parse_arguments(PARSE_ARGV 2 fetch "" PYTHON "")
  set(stamp ${folder}/minirt-contents.txt)
  if(EXISTS ${stamp})
    file(READ ${stamp} present)
    # It may hold more, for another build folder that shares it.
    set(missing ${contents})
    list(REMOVE_ITEM missing "" ${present})
    if(NOT missing)
      return()
    endif()
  endif()
  list(JOIN contents ", " names)
  if(MINIRT_OFFLINE)
    message(FATAL_ERROR "MINIRT_OFFLINE is on, and these are missing: ${names}. "
                        "Supply them as docs/building.md describes.")
  endif()
  message(STATUS "Fetching ${names}")
  if(NOT fetch_PYTHON)
    set(fetch_PYTHON ${MINIRT_DEPS_DIR}/python/bin/python)
    if(NOT EXISTS ${MINIRT_DEPS_DIR}/python/bin/pip)
      find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
      execute_process(COMMAND ${Python3_EXECUTABLE} -m venv ${MINIRT_DEPS_DIR}/python
                      COMMAND_ERROR_IS_FATAL ANY)
    endif()
  endif()
  execute_process(COMMAND ${fetch_PYTHON} ${fetch_UNPARSED_ARGUMENTS} COMMAND_ERROR_IS_FATAL ANY)
  file(WRITE ${stamp} "${contents}")
endfunction()

# Unpacks PyPI packages, without their dependencies, into MINIRT_DEPS_DIR/<name>.
function(minirt_pip_unpack name)
  set(folder ${MINIRT_DEPS_DIR}/${name})
  minirt_fetch(${folder} "${ARGN}" -m pip install --quiet --disable-pip-version-check --no-deps
               --no-compile --upgrade --target ${folder} ${ARGN})
endfunction()

# Installs conda-forge packages into MINIRT_DEPS_DIR/<name>.
function(minirt_conda_install name)
  set(folder ${MINIRT_DEPS_DIR}/${name})
  if(NOT MINIRT_OFFLINE)
    minirt_pip_unpack(rattler py-rattler==0.30.0)
  endif()
  set(host_path "$ENV{PYTHONPATH}")
  set(ENV{PYTHONPATH} ${MINIRT_DEPS_DIR}/rattler)
  minirt_fetch(${folder} "${ARGN}" ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/conda_install.py
               ${folder} ${ARGN})
  set(ENV{PYTHONPATH} "${host_path}")
endfunction()
