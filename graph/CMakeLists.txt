minirt_add_layer(graph *.cpp ops/*.cpp onnx/*.cpp)
target_link_libraries(minirt_graph PUBLIC minirt_core PRIVATE minirt_onnx)
