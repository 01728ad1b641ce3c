#pragma once

// Questions that many rules ask of a graph.

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/builder.h"

namespace minirt {

/// The node whose first output is `value`, if it has that operator.
const Node* produced_by(const Value* value, std::string_view op);

/// True if nothing but `reader` reads the value: no other node, subgraph or output.
bool is_read_only_by(const Value* value, const Node& reader);

/// True if each input from `first_input` on is a constant, or is omitted.
bool are_constant(const Node& node, std::size_t first_input = 0);

/// The number in a numeric constant of one element.
std::optional<double> scalar_value(const Value* value);

/// True if `number` is `expected`, but for the rounding of a constant of that type.
bool is_close(double number, double expected, DType dtype);

/// True only if both shapes are known, and equal for every value of their symbols.
bool have_same_shape(const Value* left, const Value* right);

/// The two inputs of a commutative node, in both orders.
std::vector<std::pair<Value*, Value*>> either_order(const Node& node);

/// The marked axes, as a list.
Extents marked_axes(const std::vector<bool>& mask);

/// Adds a Reshape of `value` to `shape` whose target is a constant, if there is one that is right
/// for every value of the symbols, 0 included. The model itself has a -1 at `inferred_axis`.
Value* try_constant_reshape(Builder& builder, Value* value, const Dims& shape,
                            std::optional<std::size_t> inferred_axis = {});

}  // namespace minirt
