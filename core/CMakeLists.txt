minirt_add_layer(core *.cpp)
minirt_compile_by_folder(minirt_core)
target_include_directories(minirt_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(minirt_core PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(minirt_core PRIVATE MINIRT_VERSION="${PROJECT_VERSION}")

# fmt and spdlog are compiled in from their headers, hidden, so that a host may have its own.
target_include_directories(minirt_core SYSTEM
  PUBLIC $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>
  PRIVATE $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(format.cpp log.cpp PROPERTIES
  COMPILE_DEFINITIONS "FMT_HEADER_ONLY;SPDLOG_FMT_EXTERNAL")
