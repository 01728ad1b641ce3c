minirt_add_layer(graph *.cpp)
minirt_compile_by_folder(minirt_graph)
target_link_libraries(minirt_graph PUBLIC minirt_core PRIVATE minirt_onnx)
