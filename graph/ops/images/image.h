#pragma once

#include <vector>

#include "graph/operator.h"
#include "graph/ops/window.h"

namespace minirt {

/// The window of a ConvTranspose, whose `output` is that of the ConvTranspose.
std::vector<SlidingAxis> transposed_window(const ShapeContext& context);

/// The attributes of an operator that has no auto_pad, as sliding_window takes them.
Attributes with_explicit_padding(Attributes attributes);

}  // namespace minirt
