#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "graph/operator.h"

namespace minirt {

// Several products of one input with constant matrices, with an output for each. Its inputs are:
// - x, and its zero point if the products are minirt::IntegerMatMul, or else null.
// - For each product its weights, and the other inputs of its epilogue. There, null stands for the
//   result of the product before.
// - If x is normalized first, along its last axis: the scale, the bias or null, and the other
//   inputs of the MapProgram "prologue", if that follows. "epsilon" and "subtracts_mean" say how.
constexpr std::string_view kJointProductsOp = "minirt::JointProducts";

/// One of those products.
struct JointPart {
  /// As a node of its own would have them.
  Attributes attributes;
  /// The place of its weights among the inputs, and the end of its epilogue's inputs.
  std::size_t weights;
  std::size_t end;
};

std::vector<JointPart> joint_parts(const Node& node);

/// The place of a matrix product's first epilogue input.
std::size_t first_epilogue_input(const Node& product);

/// What makes one node of some products, which have no transposed first factor.
struct JointCall {
  explicit JointCall(std::span<const Node* const> products);

  std::vector<Value*> inputs;
  Attributes attributes;
};

void define_joint_products(OperatorTable& table);

}  // namespace minirt
