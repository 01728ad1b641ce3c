#pragma once

#include <any>
#include <vector>

#include "graph/shape_context.h"
#include "runtime/bind/operations.h"

namespace minirt {

class OpenBinding;

/// One node at bind, when every shape is known and has passed the operator's shape rule.
class Binder : public Operations {
 public:
  Binder(Recorder& recorder, OpenBinding& open, const ShapeContext& shapes,
         std::vector<const View*> inputs, const std::any& state, bool makes_result);

  const Node& node() const { return shapes_->node(); }
  const Attributes& attributes() const { return node().attributes; }
  /// Has the elements of the operator's shape inputs.
  const ShapeContext& shapes() const { return *shapes_; }

  OpenBinding& open() const { return *open_; }

  std::size_t input_count() const { return inputs_.size(); }
  bool has_input(std::size_t index) const { return shapes_->has_input(index); }
  const View& input(std::size_t index) const;
  /// Those that are present, from `first` on.
  std::vector<View> inputs(std::size_t first = 0) const;

  /// What the operator's setup or packing left. Null if nothing.
  template <typename T>
  const T* state() const {
    return std::any_cast<T>(state_);
  }

  /// Whether the node has this output, and something reads it.
  bool needs_output(std::size_t index) const;
  /// Whether the first output leaves the segment, and so ends up row-major.
  bool makes_result() const { return makes_result_; }
  const Extents& output_shape(std::size_t index = 0) const { return outputs_[index].shape; }
  DType output_type(std::size_t index = 0) const { return outputs_[index].dtype; }
  /// Reshapes and converts the view to what the shape rule said. Ignored if it is not needed.
  void set_output(std::size_t index, const View& view);

  std::vector<View>& outputs() { return outputs_; }

 private:
  OpenBinding* open_;
  const ShapeContext* shapes_;
  std::vector<const View*> inputs_;
  const std::any* state_;
  bool makes_result_;
  std::vector<View> outputs_;
};

}  // namespace minirt
