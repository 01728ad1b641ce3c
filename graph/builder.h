#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace minirt {

/// Adds nodes to a graph, with ONNX's default attributes and with their types inferred.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(&graph) {}

  Graph& graph() const { return *graph_; }

  /// Adds a node, in the form of its operator's newest version, and returns its only output.
  Value* add(std::string op, std::vector<Value*> inputs, Attributes attributes = {});
  std::vector<Value*> add_with_outputs(std::string op, std::vector<Value*> inputs,
                                       Attributes attributes, std::size_t output_count);

  Value* constant(Tensor tensor);
  /// A constant vector of int64.
  Value* integers(const Extents& values);
  Value* scalar(double value, DType dtype);

  // Shorthands for the operators that rewrites use most.
  Value* cast(Value* value, DType dtype);
  Value* reshape(Value* value, const Extents& target);
  Value* transpose(Value* value, const Extents& permutation);
  Value* unsqueeze(Value* value, const Extents& axes);
  /// The length of an axis, as a vector of one int64.
  Value* extent(Value* value, std::int64_t axis);
  /// 0, 1, 2 and so on, for each place along an axis.
  Value* positions(Value* value, std::int64_t axis);

 protected:
  /// Completes a node that was added to the graph directly.
  void complete(Node& node);

  /// The name of the nodes that are added.
  std::string node_name_;
  /// Whether shapes that do not fit are an error now, rather than if the node ever runs.
  bool is_strict_ = false;

 private:
  Graph* graph_;
};

}  // namespace minirt
