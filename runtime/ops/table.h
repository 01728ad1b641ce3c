#pragma once

#include <map>
#include <string>

#include "runtime/bind/implementation.h"

namespace minirt {

using ImplementationTable = std::map<std::string, Implementation, std::less<>>;

/// That of every user's operator.
const Implementation& custom_implementation();

// Each family of operators, from its file in runtime/ops.
void implement_attention_operators(ImplementationTable& table);
/// Comes after the others, some of which it adds to.
void implement_cache_operators(ImplementationTable& table);
void implement_control_flow_operators(ImplementationTable& table);
void implement_convolution_operators(ImplementationTable& table);
void implement_einsum_operator(ImplementationTable& table);
void implement_elementwise_operators(ImplementationTable& table);
void implement_expert_operator(ImplementationTable& table);
void implement_forest_operators(ImplementationTable& table);
void implement_generator_operators(ImplementationTable& table);
void implement_image_operators(ImplementationTable& table);
void implement_indexing_operators(ImplementationTable& table);
void implement_integer_products(ImplementationTable& table);
void implement_joint_products(ImplementationTable& table);
void implement_layout_operators(ImplementationTable& table);
void implement_lookup_operators(ImplementationTable& table);
void implement_map_operator(ImplementationTable& table);
void implement_matrix_operators(ImplementationTable& table);
void implement_normalization_operators(ImplementationTable& table);
void implement_packed_operators(ImplementationTable& table);
void implement_pooling_operators(ImplementationTable& table);
void implement_quantization_operators(ImplementationTable& table);
void implement_random_operators(ImplementationTable& table);
void implement_recurrence(ImplementationTable& table);
void implement_reduction_operators(ImplementationTable& table);
void implement_require_operator(ImplementationTable& table);
void implement_resize_operators(ImplementationTable& table);
void implement_rotation_operator(ImplementationTable& table);
void implement_selection_operators(ImplementationTable& table);
void implement_sequence_operators(ImplementationTable& table);
void implement_signal_operators(ImplementationTable& table);
void implement_slicing_operators(ImplementationTable& table);
void implement_sliding_cache_operator(ImplementationTable& table);
void implement_string_operators(ImplementationTable& table);
void implement_support_vector_operators(ImplementationTable& table);
void implement_token_operators(ImplementationTable& table);
void implement_weight_operators(ImplementationTable& table);

}  // namespace minirt
