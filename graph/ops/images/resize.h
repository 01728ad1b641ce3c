#pragma once

#include <vector>

#include "graph/shape_context.h"

namespace minirt {

/// What Resize or Upsample does to one axis.
struct AxisResize {
  Dim length;
  /// The scale is the first over the second, which keeps a ratio of two lengths exact.
  double scale = 1;
  double scale_divisor = 1;
  /// The part of the axis that tf_crop_and_resize takes.
  double start = 0;
  double end = 1;
};

/// Only the lengths are meaningful until all shapes are known.
std::vector<AxisResize> resized_axes(const ShapeContext& context);

}  // namespace minirt
