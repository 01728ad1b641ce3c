minirt_add_layer(optimizer *.cpp rules/*.cpp lowerings/*.cpp)
target_link_libraries(minirt_optimizer PUBLIC minirt_graph)
