#include "graph/ops/products/joint.h"

#include <algorithm>
#include <utility>

#include "graph/ops/products/matrix.h"
#include "graph/ops/quantization.h"

namespace minirt {
namespace {

/// What the names of a product's attributes begin with.
std::string part_prefix(std::size_t index) {
  return std::to_string(index) + '.';
}

void joint_rule(ShapeContext& context) {
  const std::vector<JointPart> parts = joint_parts(context.node());
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const Attributes& attributes = parts[index].attributes;
    if (const auto* epilogue = std::get_if<MapProgram>(attributes.find("epilogue"))) {
      context.set_dtype(index, epilogue->result_type());
    } else if (attributes.has("to")) {
      context.set_dtype(index, attributes.dtype("to"));
    }
  }
  Dims previous;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const JointPart& part = parts[index];
    Dims weights = context.shape(part.weights);
    if (part.attributes.flag("transB")) std::ranges::reverse(weights);
    Dims shape = matmul_shape(context.shape(0), weights);
    for (std::size_t input = part.weights + 1; input < part.end; ++input) {
      shape = broadcast_shapes(shape, context.has_input(input) ? context.shape(input) : previous);
    }
    previous = shape;
    context.set_shape(index, std::move(shape));
  }
}

}  // namespace

std::vector<JointPart> joint_parts(const Node& node) {
  const Extents& starts = node.attributes.integers("starts");
  std::vector<JointPart> parts;
  for (std::size_t index = 0; index + 1 < starts.size(); ++index) {
    const std::string prefix = part_prefix(index);
    Attributes own;
    for (const auto& [name, value] : node.attributes) {
      if (name.starts_with(prefix)) own.set(std::string_view(name).substr(prefix.size()), value);
    }
    parts.push_back({std::move(own), static_cast<std::size_t>(starts[index]),
                     static_cast<std::size_t>(starts[index + 1])});
  }
  return parts;
}

std::size_t first_epilogue_input(const Node& product) {
  return product.op == kIntegerMatMulOp ? 3 : 2;
}

JointCall::JointCall(std::span<const Node* const> products) {
  const Node& first = *products.front();
  inputs = {first.input(0), first.op == kIntegerMatMulOp ? first.input(2) : nullptr};
  Extents starts = {std::ssize(inputs)};
  const Value* previous = nullptr;
  for (const Node* product : products) {
    inputs.push_back(product->input(1));
    for (Value* input : std::span(product->inputs).subspan(first_epilogue_input(*product))) {
      inputs.push_back(input != previous ? input : nullptr);
    }
    for (const auto& [name, value] : product->attributes) {
      attributes.set(part_prefix(starts.size() - 1) + name, value);
    }
    starts.push_back(std::ssize(inputs));
    previous = product->output();
  }
  attributes.set("starts", std::move(starts));
}

void define_joint_products(OperatorTable& table) {
  table[std::string(kJointProductsOp)] = {joint_rule};
}

}  // namespace minirt
