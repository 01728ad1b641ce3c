#include "runtime/ops/table.h"

namespace minirt {
namespace {

ImplementationTable make_table() {
  ImplementationTable table;
  implement_control_flow_operators(table);
  implement_recurrence(table);
  implement_sequence_operators(table);
  implement_elementwise_operators(table);
  implement_generator_operators(table);
  implement_indexing_operators(table);
  implement_selection_operators(table);
  implement_einsum_operator(table);
  implement_image_operators(table);
  implement_resize_operators(table);
  implement_signal_operators(table);
  implement_layout_operators(table);
  implement_matrix_operators(table);
  implement_joint_products(table);
  implement_normalization_operators(table);
  implement_quantization_operators(table);
  implement_reduction_operators(table);
  implement_slicing_operators(table);
  implement_forest_operators(table);
  implement_lookup_operators(table);
  implement_map_operator(table);
  implement_support_vector_operators(table);
  implement_token_operators(table);
  implement_random_operators(table);
  implement_require_operator(table);
  implement_string_operators(table);
  implement_packed_operators(table);
  implement_pooling_operators(table);
  implement_attention_operators(table);
  implement_expert_operator(table);
  implement_rotation_operator(table);
  implement_sliding_cache_operator(table);
  implement_convolution_operators(table);
  implement_integer_products(table);
  implement_weight_operators(table);
  implement_cache_operators(table);
  return table;
}

}  // namespace

const Implementation* find_implementation(const Node& node) {
  if (node.custom) return &custom_implementation();
  static const ImplementationTable table = make_table();
  const auto found = table.find(node.op);
  return found != table.end() ? &found->second : nullptr;
}

}  // namespace minirt
