#pragma once

#include <string_view>

#include "core/forest.h"
#include "graph/builder.h"

namespace minirt {

/// The scores that a tree ensemble gives to each row of a matrix, before any transform.
constexpr std::string_view kForestOp = "minirt::Forest";

/// The rows have the type that the forest's nodes are for. `scores` is float32 or float64.
Value* add_forest(Builder& builder, Value* rows, const Forest& forest, DType scores);

Forest forest_of(const Node& node);

}  // namespace minirt
