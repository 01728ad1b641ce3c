#include "graph/operator.h"

namespace minirt {
namespace {

OperatorTable make_table() {
  OperatorTable table;
  define_lookup_operators(table);
  define_random_operators(table);
  define_require_operator(table);
  define_control_flow_operators(table);
  define_recurrent_operators(table);
  define_sequence_operators(table);
  define_elementwise_operators(table);
  define_generator_operators(table);
  define_indexing_operators(table);
  define_einsum_operator(table);
  define_image_operators(table);
  define_signal_operators(table);
  define_layout_operators(table);
  define_matrix_operators(table);
  define_quantization_operators(table);
  define_reduction_operators(table);
  define_slicing_operators(table);
  define_packed_operators(table);
  define_pooling_operators(table);
  define_append_operator(table);
  define_attention_operators(table);
  define_decoder_operators(table);
  define_convolution_operators(table);
  define_resize_operators(table);
  define_normalization_operators(table);
  define_selection_operators(table);
  define_forest_operators(table);
  define_map_operator(table);
  define_support_vector_operators(table);
  define_string_operators(table);
  define_weight_operators(table);
  return table;
}

}  // namespace

const Operator* find_operator(std::string_view op) {
  static const OperatorTable table = make_table();
  const auto found = table.find(op);
  return found != table.end() ? &found->second : nullptr;
}

}  // namespace minirt
