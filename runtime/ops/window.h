#pragma once

#include <vector>

#include "graph/ops/window.h"
#include "runtime/bind/binder.h"

namespace minirt {

/// The window of a convolution or a pool over `x`.
std::vector<WindowAxis> window_over(const View& x, const Extents& kernel,
                                    const Attributes& attributes);
std::vector<WindowAxis> window_over(const View& x, const std::vector<SlidingAxis>& axes);

/// Whether images lie in planes rather than channels-last. With one channel, they do.
bool has_planes(const View& images);

/// The order of the axes in memory.
Extents axis_order(ImageLayout layout, std::size_t rank);

}  // namespace minirt
