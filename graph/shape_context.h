#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/format.h"
#include "graph/graph.h"

namespace minirt {

/// Thrown when a shape rule asks for what is not known yet. What it has set by then stands.
struct NotKnown {};

/// A node and the types of its inputs, as a shape rule sees them.
class ShapeContext {
 public:
  /// With the types that the graph has for the inputs.
  explicit ShapeContext(const Node& node);
  ShapeContext(const Node& node, std::vector<const ValueType*> inputs);

  const Node& node() const { return *node_; }
  const Attributes& attributes() const { return node_->attributes; }

  std::size_t input_count() const { return inputs_.size(); }
  bool has_input(std::size_t index) const {
    return index < inputs_.size() && inputs_[index] != nullptr;
  }
  const ValueType& input(std::size_t index) const;
  DType dtype(std::size_t index) const { return input(index).dtype; }
  bool knows_contents(std::size_t index) const;

  // These throw NotKnown.
  const Dims& shape(std::size_t index) const;
  std::int64_t rank(std::size_t index) const { return std::ssize(shape(index)); }
  Dims contents(std::size_t index) const;
  Extents integers(std::size_t index) const;
  /// The only element of an input.
  std::int64_t integer(std::size_t index) const;
  const Tensor& constant(std::size_t index) const;
  /// The number of elements in an input.
  std::size_t length(std::size_t index) const;
  /// The elements of an input that lists extents: new unknowns, if only their number is known.
  Dims extents_from(std::size_t index) const;

  /// An attribute that names an axis of the first input, counted from the front.
  std::size_t axis(std::string_view attribute = "axis") const;

  std::vector<ValueType>& outputs() { return outputs_; }
  const std::vector<ValueType>& outputs() const { return outputs_; }
  // These ignore an output that the node does not have.
  void set_shape(std::size_t index, Dims shape);
  void set_dtype(std::size_t index, DType dtype);

 private:
  const Node* node_;
  std::vector<const ValueType*> inputs_;
  std::vector<ValueType> outputs_;
};

/// Refuses a node unless the condition holds.
template <typename... Args>
void require(bool condition, fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  if (!condition) fail(ErrorKind::InvalidModel, pattern, arguments...);
}

/// False only for dims that cannot be equal.
bool may_equal(const Dim& left, const Dim& right);
bool may_equal(const Dims& left, const Dims& right);

/// An axis that may count from the end, counted from the front. Throws if it is out of range.
std::size_t normalize_axis(std::int64_t axis, std::size_t rank);

/// Marks the listed axes, which must differ.
std::vector<bool> axis_mask(const Extents& axes, std::size_t rank);

/// The shape that two broadcast to, by NumPy's rule.
Dims broadcast_shapes(const Dims& left, const Dims& right);

/// Requires that an input broadcasts to `target` without making it larger.
void require_broadcasts_to(const ShapeContext& context, std::size_t index, const Dims& target);

/// The shape rule of an operator whose outputs all have the first input's shape.
void same_shape(ShapeContext& context);

/// The contents rule of an operator that keeps the first input's elements in order.
Dims same_contents(const ShapeContext& context);

}  // namespace minirt
