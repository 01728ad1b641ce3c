#pragma once

#include <vector>

#include "graph/ops/window.h"
#include "runtime/bind/binder.h"

namespace minirt {

/// The window of a convolution or a pool over `x`.
std::vector<WindowAxis> window_over(const View& x, const Extents& kernel,
                                    const Attributes& attributes);
std::vector<WindowAxis> window_over(const View& x, const std::vector<SlidingAxis>& axes);

}  // namespace minirt
