#pragma once

// What the lowerings of ai.onnx.ml share.

#include <initializer_list>
#include <string_view>
#include <vector>

#include "optimizer/lowering.h"

namespace minirt {

/// As attribute_vector, but it refuses the node if that is empty.
Tensor required_vector(const Node& node, std::initializer_list<std::string_view> names);

Tensor class_labels(const Node& node);

/// The first input as a matrix, of which a vector is one row.
Value* input_rows(Builder& builder, const Node& node, DType dtype);

/// The scores after the node's post_transform.
Value* transformed(Builder& builder, const Node& node, Value* scores, DType dtype = DType::Float32);

/// The best class's label, and the transformed scores.
std::vector<Value*> classify(Builder& builder, const Node& node, Value* scores);

/// The scores of two classes, which add up to `total`, from that of the second.
Value* both_classes(Builder& builder, Value* score, double total);

void add_support_vector_lowerings(LoweringTable& table);
void add_feature_lowerings(LoweringTable& table);

}  // namespace minirt
