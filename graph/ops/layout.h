#pragma once

#include "graph/shape_context.h"

namespace minirt {

/// A Transpose's permutation, checked, for an input of this rank.
Extents transpose_permutation(const Node& node, std::size_t rank);

/// True for the operators that give the same elements, in the same order, another shape.
bool is_reshaping(const Node& node);

/// True if a Dropout drops nothing, as it does outside training.
bool is_inactive_dropout(const ShapeContext& context);

}  // namespace minirt
