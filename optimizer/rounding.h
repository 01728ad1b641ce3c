#pragma once

// Where a model could tell that a 16-bit float was left unrounded.

#include <unordered_set>

#include "graph/builder.h"

namespace minirt {

using ValueSet = std::unordered_set<const Value*>;

/// True for float16 and bfloat16. The value may be null.
bool is_half(const Value* value);

/// Rounds the result of an operator that a rewrite has spelled out in float32. Unlike a Cast in the
/// model, this may be left out, as that operator's own rounding might.
Value* round_result(Builder& builder, Value* wide, DType dtype);

/// True for the node that round_result adds.
bool rounds_result(const Node& node);

/// What an operator does with the floats that it reads.
enum class FloatRole {
  /// It cannot be given float32 in place of 16 bits.
  Opaque,
  /// Its results are some of them, in any order or with any sign, so it commutes with rounding.
  Selects,
  /// It computes each result from one element of each input.
  Maps,
  /// It adds them up, in an order of its own.
  Sums,
};

FloatRole float_role(const Node& node);

/// The 16-bit values, in a graph and its subgraphs, that readers which are not opaque may take
/// unrounded. Then all readers of a value, and of any copy of it, still see one number, and
/// whatever the model tests has been rounded at every step, as ONNX specifies.
ValueSet find_unseen_roundings(const Graph& graph);

}  // namespace minirt
