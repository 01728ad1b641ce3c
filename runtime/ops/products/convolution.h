#pragma once

#include <vector>

#include "runtime/ops/products/matrix.h"

namespace minirt {

/// A convolution's groups, which its shape rule has checked only if it knew the input.
std::int64_t checked_groups(const Node& node, const Extents& filters);

/// ONNX's Conv; `bias` may be an empty View. The result is channels-last in memory, unless planes
/// are faster. That is likelier with `wants_planes`, which says that they will be needed anyway.
View convolve(Operations& operations, const View& x, const View& filters, const View& bias,
              const std::vector<WindowAxis>& window, std::int64_t groups,
              const ProductOptions& options = {}, bool wants_planes = false);

}  // namespace minirt
