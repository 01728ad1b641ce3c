#pragma once

#include <forward_list>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "minirt/error.h"
#include "minirt/tensor.h"
#include "minirt/value_info.h"

namespace minirt {

/// A model's inputs and outputs, and the checks on what a caller passes for them.
class Interface {
 public:
  Interface() = default;
  explicit Interface(const Graph& graph);

  const std::vector<ValueInfo>& inputs() const { return inputs_; }
  const std::vector<ValueInfo>& outputs() const { return outputs_; }

  /// Throws an error that lists the names if there is none such.
  std::size_t input_position(const std::string& name) const;
  /// An empty Tensor under the name of each output.
  TensorMap empty_outputs() const;

  /// Puts the caller's inputs in the model's order, and checks their types and shapes. One
  /// element may stand for a scalar, and any byte but 0 for true; `stand_ins` then holds the
  /// tensor that the model takes.
  void match_inputs(const TensorMap& given, std::vector<const Tensor*>& ordered,
                    std::forward_list<Tensor>& stand_ins) const;
  /// Likewise for outputs, with null for those that were not asked for.
  void match_outputs(TensorMap& given, std::vector<Tensor*>& ordered) const;
  /// If a node has failed while axes of one name differ in size, which is no fault in itself,
  /// throws an error that points to them.
  void blame_unequal_axes(const Error& error, const std::vector<const Tensor*>& inputs) const;

 private:
  struct Axis {
    std::size_t input;
    std::size_t axis;
  };

  std::vector<ValueInfo> inputs_;
  std::vector<ValueInfo> outputs_;
  std::unordered_map<std::string, std::size_t> input_positions_;
  std::unordered_map<std::string, std::size_t> output_positions_;
  /// Pairs of axes that share a name.
  std::vector<std::pair<Axis, Axis>> tied_axes_;
};

}  // namespace minirt
