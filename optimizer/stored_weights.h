#pragma once

// The ways in which models spell weights that are stored in fewer bits than they are used in.

#include <optional>

#include "core/weights/weights.h"
#include "graph/graph.h"

namespace minirt {

/// The weights that a value is made of by Casts that widen, DequantizeLinear, a Sub or a Mul for
/// each output, and Transposes. A transposed matrix has an input in each row.
std::optional<Weights> find_stored_weights(const Value* value, bool is_transposed);

/// A constant of one number, or a vector with one for each output, as a scale or a zero point.
std::optional<StoredArray> for_each_output(const Value* parameter, const Weights& weights);

/// Whether a product takes the value as its weights, perhaps after more decoding or rearranging.
bool becomes_weights(const Value* value);

/// For a node of constants: whether folding it would widen or copy what a product can read as it
/// is.
bool decodes_weights(const Node& node);

}  // namespace minirt
