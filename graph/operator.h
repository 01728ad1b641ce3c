#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/shape_context.h"

namespace minirt {

/// What the graph knows about an operator. Element types, attribute defaults and arities come from
/// ONNX's schema, where there is one.
struct Operator {
  /// Gives the outputs' shapes, and any element type that the schema leaves open. It runs with
  /// symbols at load and with numbers at bind, and must refuse all that a kernel could not take.
  void (*shape_rule)(ShapeContext&) = nullptr;
  /// The inputs whose elements, and not only shapes, the shape rule reads.
  std::vector<std::size_t> shape_inputs = {};
  /// Gives the symbolic elements of a small integer result. It runs at load only.
  Dims (*contents_rule)(const ShapeContext&) = nullptr;
};

using OperatorTable = std::map<std::string, Operator, std::less<>>;

/// Null for an operator that minirt can at most lower to others.
const Operator* find_operator(std::string_view op);

// Each family of operators, from its file in graph/ops.
void define_append_operator(OperatorTable& table);
void define_attention_operators(OperatorTable& table);
void define_lookup_operators(OperatorTable& table);
void define_control_flow_operators(OperatorTable& table);
void define_convolution_operators(OperatorTable& table);
void define_decoder_operators(OperatorTable& table);
void define_einsum_operator(OperatorTable& table);
void define_elementwise_operators(OperatorTable& table);
void define_forest_operators(OperatorTable& table);
void define_generator_operators(OperatorTable& table);
void define_image_operators(OperatorTable& table);
void define_indexing_operators(OperatorTable& table);
void define_layout_operators(OperatorTable& table);
void define_map_operator(OperatorTable& table);
void define_matrix_operators(OperatorTable& table);
void define_normalization_operators(OperatorTable& table);
void define_packed_operators(OperatorTable& table);
void define_pooling_operators(OperatorTable& table);
void define_quantization_operators(OperatorTable& table);
void define_random_operators(OperatorTable& table);
void define_recurrent_operators(OperatorTable& table);
void define_reduction_operators(OperatorTable& table);
void define_require_operator(OperatorTable& table);
void define_resize_operators(OperatorTable& table);
void define_selection_operators(OperatorTable& table);
void define_sequence_operators(OperatorTable& table);
void define_signal_operators(OperatorTable& table);
void define_slicing_operators(OperatorTable& table);
void define_string_operators(OperatorTable& table);
void define_support_vector_operators(OperatorTable& table);
void define_weight_operators(OperatorTable& table);

}  // namespace minirt
