# ONNX's schemas, function bodies and text format, built small and on protobuf-lite.

set(generated ${PROJECT_BINARY_DIR}/generated)
set(proto_files)
set(proto_sources)
foreach(name onnx-ml onnx-operators-ml onnx-data)
  list(APPEND proto_files ${MINIRT_ONNX_ROOT}/onnx/${name}.proto)
  list(APPEND proto_sources ${generated}/onnx/${name}.pb.cc)
endforeach()
# At configure time, so that linters and editors find the headers before anything is built.
if(${MINIRT_ONNX_ROOT}/onnx/onnx-ml.proto IS_NEWER_THAN ${generated}/onnx/onnx-data.pb.cc)
  file(MAKE_DIRECTORY ${generated})
  execute_process(
    COMMAND ${MINIRT_PROTOC} -I ${MINIRT_ONNX_ROOT} --cpp_out=lite:${generated} ${proto_files}
    COMMAND_ERROR_IS_FATAL ANY)
endif()

# A list of ONNX's schemas, so that a process builds only those that its models use.
set(schema_list "")
foreach(header operator_sets.h operator_sets_ml.h)
  file(READ ${MINIRT_ONNX_ROOT}/onnx/defs/${header} text)
  string(REGEX MATCHALL "GetOpSchema<ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME\\([^)]*\\)" uses "${text}")
  list(TRANSFORM uses REPLACE "^[^(]+(.+)$" "MINIRT_SCHEMA\\1\n")
  string(APPEND schema_list ${uses})
endforeach()
file(CONFIGURE OUTPUT ${generated}/onnx_schemas.inc CONTENT "${schema_list}")

# DequantizePacked's codebooks, which ONNX has only as Python's tuples.
file(READ ${MINIRT_ONNX_ROOT}/onnx/reference/ops/_gguf_codebooks.py text)
string(REGEX REPLACE "^.*= {(.*)}.*$" "\\1" text "${text}")
string(REGEX REPLACE "(\"[a-z0-9_]+\"): \\(" "{\\1," text "${text}")
string(REPLACE "(" "{" text "${text}")
string(REPLACE ")" "}" text "${text}")
file(CONFIGURE OUTPUT ${generated}/gguf_codebooks.inc CONTENT "${text}")

file(GLOB_RECURSE schema_sources ${MINIRT_ONNX_ROOT}/onnx/defs/*.cc)
list(FILTER schema_sources EXCLUDE REGEX "/defs/(preview/|training/)")
set(onnx_sources
  ${proto_sources} ${schema_sources}
  ${MINIRT_ONNX_ROOT}/onnx/common/assertions.cc
  ${MINIRT_ONNX_ROOT}/onnx/common/interned_strings.cc
  ${MINIRT_ONNX_ROOT}/onnx/common/status.cc
  ${MINIRT_ONNX_ROOT}/onnx/shape_inference/implementation.cc)
if(MINIRT_SANITIZE)
  # ONNX is not under test, so the sanitized build takes it from the release build.
  add_library(minirt_onnx INTERFACE)
  target_link_libraries(minirt_onnx INTERFACE ${MINIRT_ONNX_LIBRARY})
  set(scope INTERFACE)
else()
  add_library(minirt_onnx STATIC ${onnx_sources})
  target_compile_options(minirt_onnx PRIVATE -Os -w -ffunction-sections -fdata-sections)
  set(scope PUBLIC)
endif()
target_include_directories(minirt_onnx SYSTEM ${scope} ${generated} ${MINIRT_ONNX_ROOT})
target_compile_definitions(minirt_onnx ${scope}
  ONNX_ML ONNX_NAMESPACE=onnx ONNX_USE_LITE_PROTO __ONNX_NO_DOC_STRINGS
  __ONNX_DISABLE_STATIC_REGISTRATION)
target_compile_features(minirt_onnx ${scope} cxx_std_17)
target_link_libraries(minirt_onnx ${scope} minirt_protobuf)
set_target_properties(minirt_onnx PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
  EXPORT_COMPILE_COMMANDS OFF)
# Every source starts by parsing the same large headers.
set_target_properties(minirt_onnx PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
# These must not see, or be seen by, the template specializations in the others.
set(lone_sources schema.cc tensor_proto_util.cc tensor_util.cc)
list(TRANSFORM lone_sources PREPEND ${MINIRT_ONNX_ROOT}/onnx/defs/)
set_source_files_properties(${proto_sources} ${lone_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
