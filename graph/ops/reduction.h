#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "graph/shape_context.h"

namespace minirt {

constexpr std::array<std::string_view, 10> kReduceOperators = {
    "ReduceSum", "ReduceMean", "ReduceProd",      "ReduceMin",    "ReduceMax",
    "ReduceL1",  "ReduceL2",   "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"};

/// True for those ten.
bool is_reduction(const Node& node);

/// Marks the axes that a Reduce operator, ArgMin or ArgMax reduces.
std::vector<bool> reduced_axes(const ShapeContext& context);

}  // namespace minirt
