#pragma once

// Whether one constant can be folded into another, with no loss of range or accuracy.

#include "graph/graph.h"

namespace minirt {

/// True for a constant of floats with no NaN or infinity.
bool is_finite(const Value* constant);

/// Whether `constant` times `factor` would all be zeros or normal numbers. A type of 16 bits has no
/// accuracy to spare, so there the constant must be all ones.
bool can_scale(const Value* constant, const Value* factor);

/// Whether `constant` plus `addend` would all be finite. In 16 bits the constant must be all zeros.
bool can_shift(const Value* constant, const Value* addend);

}  // namespace minirt
