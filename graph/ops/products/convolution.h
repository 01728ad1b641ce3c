#pragma once

#include <string_view>

#include "graph/shape_context.h"

namespace minirt {

// Conv with an "epilogue", as minirt::MatMul has, whose other inputs follow the bias.
constexpr std::string_view kFusedConvOp = "minirt::Conv";

/// The shape of a convolution's result, checked.
Dims conv_shape(const Attributes& attributes, const Dims& input, const Dims& filters);

}  // namespace minirt
