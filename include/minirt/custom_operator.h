#pragma once

// An operator of your own: a function and a shape rule. List it in LoadOptions::operators.

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "minirt/tensor.h"
#include "minirt/value_info.h"

namespace minirt {

struct TensorType {
  DType dtype = DType::Undefined;
  std::vector<Dimension> shape = {};
};

/// One node, as a shape rule sees it.
struct ShapeCall {
  /// One that the node leaves out has no type.
  std::vector<TensorType> inputs = {};
  /// A number or a text is a scalar, and a list is a vector: of int64, float32 or strings.
  TensorMap attributes = {};
};

/// One execution of a node.
struct OperatorCall {
  /// Not to be written, nor kept beyond the call. One that the node leaves out is empty.
  std::vector<Tensor> inputs = {};
  TensorMap attributes = {};
  /// As many as the shape rule gave. Each is zeros to write over, or to replace by another tensor.
  /// One that holds strings, or has an extent that the rule left open, is empty and must be set.
  std::vector<Tensor> outputs = {};
};

/// It takes the place of whatever else has its domain and name. No rewrite folds, merges or fuses
/// its nodes, though one that nothing reads does not run. Both functions are called on the thread
/// that loads or runs the model, so concurrent runs call them concurrently. Whatever they throw
/// becomes an Error that names the node.
struct CustomOperator {
  /// Empty for ONNX's own.
  std::string domain = {};
  std::string name = {};
  /// Gives the outputs' types, or throws to refuse the inputs. It is called while the model loads,
  /// when extents may be open, and before each execution, when all are known. A copy of an input's
  /// Dimension says that the two are equal; an empty one leaves the extent to `run`.
  std::function<std::vector<TensorType>(const ShapeCall&)> shape_rule = {};
  std::function<void(OperatorCall&)> run = {};
  /// A node that lacks any of its first so many inputs is refused.
  std::size_t required_inputs = 1;
};

}  // namespace minirt
