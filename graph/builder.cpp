#include "graph/builder.h"

#include "graph/inference.h"
#include "graph/operator.h"
#include "graph/signature.h"

namespace minirt {

Value* Builder::add(std::string op, std::vector<Value*> inputs, Attributes attributes) {
  return add_with_outputs(std::move(op), std::move(inputs), std::move(attributes), 1).front();
}

std::vector<Value*> Builder::add_with_outputs(std::string op, std::vector<Value*> inputs,
                                              Attributes attributes, std::size_t output_count) {
  Node* node = graph_->add_node(std::move(op), std::move(inputs), std::move(attributes),
                                output_count, node_name_);
  complete(*node);
  return node->outputs;
}

void Builder::complete(Node& node) {
  node.definition = find_operator(node.op);
  node.signature = find_signature(node.op);
  if (node.signature != nullptr) node.attributes.add_defaults(node.signature->defaults);
  infer_node(node, is_strict_);
}

Value* Builder::constant(Tensor tensor) {
  return graph_->add_value(ValueType::of_constant(std::move(tensor)));
}

Value* Builder::integers(const Extents& values) {
  return constant(Tensor::copy_of(values, {std::ssize(values)}));
}

Value* Builder::scalar(double value, DType dtype) {
  return constant(Tensor::scalar(value).cast(dtype));
}

Value* Builder::cast(Value* value, DType dtype) {
  if (value->type.dtype == dtype) return value;
  return add("Cast", {value}, {{"to", static_cast<std::int64_t>(dtype)}});
}

Value* Builder::reshape(Value* value, const Extents& target) {
  return add("Reshape", {value, integers(target)});
}

Value* Builder::transpose(Value* value, const Extents& permutation) {
  if (permutation == identity_permutation(std::ssize(permutation))) return value;
  return add("Transpose", {value}, {{"perm", permutation}});
}

Value* Builder::unsqueeze(Value* value, const Extents& axes) {
  return axes.empty() ? value : add("Unsqueeze", {value, integers(axes)});
}

Value* Builder::extent(Value* value, std::int64_t axis) {
  return add("Gather", {add("Shape", {value}), integers({axis})});
}

Value* Builder::positions(Value* value, std::int64_t axis) {
  Value* count = add("Gather", {add("Shape", {value}), constant(Tensor::scalar(axis))});
  return add("Range", {scalar(0, DType::Int64), count, scalar(1, DType::Int64)});
}

}  // namespace minirt
