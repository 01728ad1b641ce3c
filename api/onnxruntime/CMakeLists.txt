# libonnxruntime.so: ONNX Runtime's C API, on minirt's public API alone. It lies in a folder of its
# own, so that it shadows nothing by accident.

set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/onnxruntime)
set(newest_api 48)  # Far enough ahead of ONNX Runtime's releases that a program's is among them.

# The functions of each table, so that one which minirt lacks can give its name.
file(READ ${MINIRT_ORT_INCLUDE}/onnxruntime_c_api.h header)
foreach(table OrtApi OrtCompileApi)
  string(FIND "${header}" "\nstruct ${table} {" start)
  string(SUBSTRING "${header}" ${start} -1 text)
  string(FIND "${text}" "\n};" end)
  string(SUBSTRING "${text}" 0 ${end} text)
  string(REPLACE "ORT_CLASS_RELEASE(" "ORT_API2_STATUS(Release" text "${text}")
  set(before_name "ORT_API2_STATUS\\(|ORT_API_T\\([^,]+, *|\\(ORT_API_CALL ?\\* ?")
  string(REGEX MATCHALL "(${before_name})[A-Za-z0-9_]+" names "${text}")
  list(TRANSFORM names REPLACE "^.*[(, *]([A-Za-z0-9_]+)$" "MINIRT_FUNCTION(\\1)\n")
  string(JOIN "" names ${names})
  file(CONFIGURE OUTPUT ${table}.inc CONTENT "${names}")
endforeach()

# A linked program asks for the symbol version of one release. The library defines them all, and
# its own symbols have none, which the loader takes for any.
set(versions "MINIRT_PRIVATE { local: _Z*; };\n")
foreach(minor RANGE 16 ${newest_api})
  foreach(patch RANGE 9)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
set(version_list ${CMAKE_CURRENT_BINARY_DIR}/versions.map)
file(CONFIGURE OUTPUT ${version_list} CONTENT "${versions}")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/redirect.cpp$")
add_library(minirt_onnxruntime SHARED ${sources})
minirt_configure_target(minirt_onnxruntime)
minirt_compile_by_folder(minirt_onnxruntime)
target_include_directories(minirt_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(minirt_onnxruntime SYSTEM PUBLIC ${MINIRT_ORT_INCLUDE})
target_compile_definitions(minirt_onnxruntime PRIVATE
  MINIRT_VERSION="${PROJECT_VERSION}" MINIRT_NEWEST_ORT_API=${newest_api})
target_link_libraries(minirt_onnxruntime PRIVATE minirt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# oneTBB's workers outlive a dlclose.
target_link_options(minirt_onnxruntime PRIVATE
  LINKER:--version-script=${version_list} LINKER:--no-undefined LINKER:-z,nodelete)
set_target_properties(minirt_onnxruntime PROPERTIES
  OUTPUT_NAME onnxruntime SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder} LINK_DEPENDS ${version_list})

# Before 1.19, the whole version was in the name that a program asks for.
file(MAKE_DIRECTORY ${folder})
set(old_names 16.0 16.1 16.2 16.3 17.0 17.1 17.2 17.3 18.0 18.1 18.2)
list(TRANSFORM old_names PREPEND ${folder}/libonnxruntime.so.1.)
foreach(name IN LISTS old_names)
  file(CREATE_LINK libonnxruntime.so.1 ${name} SYMBOLIC)
endforeach()
set_target_properties(minirt_onnxruntime PROPERTIES OLD_NAMES "${old_names}")

add_library(minirt_redirect MODULE redirect.cpp)
minirt_configure_target(minirt_redirect)
target_compile_options(minirt_redirect PRIVATE -fno-exceptions)
target_include_directories(minirt_redirect PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(minirt_redirect PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(minirt_redirect PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
