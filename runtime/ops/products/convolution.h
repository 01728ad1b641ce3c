#pragma once

#include <vector>

#include "runtime/ops/products/matrix.h"

namespace minirt {

/// All that packing needs to know of a convolution's filters, but for their data.
ConvWeights filter_layout(const Attributes& attributes, const Extents& shape);

/// ONNX's Conv; `bias` may be an empty View. The result is channels-last in memory.
View convolve(Operations& operations, const View& x, const View& filters, const View& bias,
              const std::vector<WindowAxis>& window, std::int64_t groups,
              const ProductOptions& options = {});

}  // namespace minirt
