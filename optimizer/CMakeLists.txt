minirt_add_layer(optimizer *.cpp)
minirt_compile_by_folder(minirt_optimizer)
target_link_libraries(minirt_optimizer PUBLIC minirt_graph)
