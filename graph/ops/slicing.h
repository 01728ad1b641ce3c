#pragma once

#include <vector>

#include "graph/shape_context.h"

namespace minirt {

/// What a Slice takes along one axis.
struct AxisSlice {
  Dim start;
  Dim length;
  std::int64_t step = 1;
};

/// One for each axis of a Slice's input.
std::vector<AxisSlice> slice_ranges(const ShapeContext& context);

/// What a Pad adds before each axis of its input, and then after each. Negative amounts crop.
Dims pad_amounts(const ShapeContext& context);

}  // namespace minirt
