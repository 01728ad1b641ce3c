#pragma once

// An operator of your own: a function and a shape rule. List it in LoadOptions::operators.

#include <any>
#include <cstddef>
#include <cstdint>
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

/// One node, once it is loaded.
struct SetupCall {
  std::string node_name = {};
  TensorMap attributes = {};
  /// For each input, its value if that is a constant, which may be kept. Otherwise empty.
  std::vector<Tensor> constants = {};
};

/// One execution of a node.
struct MINIRT_API OperatorCall {
  /// Not to be written, nor kept beyond the call. One that the node leaves out is empty.
  std::vector<Tensor> inputs = {};
  TensorMap attributes = {};
  /// As many as the shape rule gave. Each is zeros to write over, or to replace by another tensor.
  /// One that holds strings, or has an extent that the rule left open, is empty and must be set.
  /// One that is prepared may be the memory of the model's caller, so do not keep it either.
  std::vector<Tensor> outputs = {};
  /// What `setup` returned for this node. Concurrent runs share it.
  std::any* state = nullptr;

  /// Calls `body(task)` for each task from 0 to `count` - 1 on the run's threads, and rethrows the
  /// first exception. A deadline or a stop is heeded between tasks, so each should take from some
  /// ten microseconds to a few milliseconds.
  void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) const;
};

/// It takes the place of whatever else has its domain and name. No rewrite folds, merges or fuses
/// its nodes, though one that nothing reads does not run. Its functions are called on the thread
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
  /// Optional. It is called once for each node, as the model loads, and returns that node's state.
  std::function<std::any(const SetupCall&)> setup = {};
  /// Promises that `run` writes every element of the outputs, which are then not set to zero first.
  bool fills_outputs = false;
};

}  // namespace minirt
